// Copies what is left of half-dead blobs, and piles of small writes, into new blobs, as the
// metadata service asks. One compaction at a time. Belongs to the outbox's loop.
#pragma once

#include "client/volume/outbox.h"

namespace stokefs::scratch {

class Compactor {
 public:
  explicit Compactor(Outbox& outbox) : outbox_(outbox) {}

  // Goes on until there is none, or one fails.
  void start();

 private:
  void take_next();
  void copy(const MapData& compaction, const Buffer& bytes);

  Outbox& outbox_;
  bool is_busy_ = false;
  Lifetime lifetime_;
};

}  // namespace stokefs::scratch
