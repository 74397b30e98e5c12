// The stores of a cluster: which are up, how much room each has, and which gets the next blob.
#pragma once

#include <map>

#include "meta/blob_table.h"
#include "meta/protocol.h"

namespace stokefs {

class StoreTable {
 public:
  StoreTable(Database& database, const BlobTable& blobs) : database_(database), blobs_(blobs) {}

  // Every store is down until it is heard from.
  Result<void> load();

  // Both say whether clients should hear of a change.
  Result<bool> hear(const wire::HeartbeatData& heartbeat);
  bool mark_silent_down();

  [[nodiscard]] Result<std::vector<wire::StoreInfoData>> list() const;

  // Errc::unavailable while waiting may help: no store is up, or deletions are under way.
  [[nodiscard]] Result<void> check_room(uint64_t stored_bytes) const;

  // Chooses a store for each blob: in turn, and in proportion to free space.
  Result<std::vector<BlobTable::NewBlob>> place(std::span<const wire::BlobWishData> wishes);

 private:
  struct Store {
    wire::StoreInfoData info;  // As the store reported it.
    Deadline last_heard;
    double turn = 0;  // Grows by its share with every blob placed, and drops by 1 when it gets one.
  };

  struct Room {
    std::map<Id, uint64_t> free_bytes;  // Of the stores that are up.
    uint64_t total_bytes = 0;
    bool may_grow = false;
  };

  [[nodiscard]] Result<Room> room() const;
  [[nodiscard]] Error no_room(const Room& room, std::string problem) const;

  Database& database_;
  const BlobTable& blobs_;
  std::map<Id, Store> stores_;
  Deadline started_ = Clock::now();
};

}  // namespace stokefs
