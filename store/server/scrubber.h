// Has every blob of a store checked once in each interval, at an even pace, so that rot is found
// while another copy is still sound. Belongs to the store's loop.
#pragma once

#include "store/server/inventory.h"

namespace stokefs {

class Scrubber {
 public:
  Scrubber(EventLoop& loop, Inventory& inventory, Checker& checker, Duration interval);

  void start();

 private:
  void next_folder();
  void next_blob(Duration pause);

  Inventory& inventory_;
  Checker& checker_;
  Duration folder_time_;
  unsigned folder_ = 0;
  std::vector<Id> unchecked_;
  Duration blob_time_{};
  Timer pause_;
  Lifetime lifetime_;
};

}  // namespace stokefs
