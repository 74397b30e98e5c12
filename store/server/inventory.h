// Compares the blobs that a store has with those that the metadata service thinks it has, folder
// by folder, and has every difference checked and reported. Belongs to the store's loop.
#pragma once

#include <array>

#include "meta/protocol/meta_client.h"
#include "store/server/checker.h"

namespace stokefs {

class Inventory {
 public:
  // With `delete_unknown`, the first sweep deletes the blobs that the service has never heard of.
  Inventory(EventLoop& loop, MetaClient& meta, BlobFiles& files, Checker& checker, const Id& store,
            bool delete_unknown);

  // Each has all folders gone through after the call. A later sweep_now() drops an earlier `done`,
  // if its sweep has not begun. sweep_soon() does so at most once a minute.
  void sweep_now(Action done);
  void sweep_soon();

  // Gives the folder's blobs.
  void take(unsigned folder, const Callback<std::vector<Id>>& done);

  [[nodiscard]] uint64_t unknown_bytes() const;

 private:
  void begin_sweep();
  void sweep_from(unsigned folder);
  void settle_unrecorded(unsigned folder, const std::vector<Id>& blobs, const Callback<void>& done);
  void check_doubted(const std::vector<Id>& blobs, const Action& done);

  MetaClient& meta_;
  BlobFiles& files_;
  Checker& checker_;
  Id store_;
  bool delete_unknown_;
  std::array<uint64_t, kFolders> unknown_bytes_{};

  bool is_sweeping_ = false;
  Action on_swept_;
  Action on_next_swept_;  // Set if another is wanted.
  Deadline next_soon_;
  Timer soon_;
  Timer pause_;
  Lifetime lifetime_;
};

}  // namespace stokefs
