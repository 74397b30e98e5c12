// The stores of a cluster: which are up, which are leaving, and how much room each has.
#pragma once

#include "meta/database/blob_table.h"
#include "meta/server/placement.h"

namespace stokefs {

class StoreTable {
 public:
  // The copies on a store that is down count until `repair_after` has passed.
  StoreTable(Database& database, const BlobTable& blobs, Duration repair_after)
      : database_(database), blobs_(blobs), repair_after_(repair_after) {}

  // Every store is down until it is heard from.
  Result<void> load();

  // Each says whether a store has come, moved or gone, or its standing has changed.
  Result<bool> hear(const wire::HeartbeatData& heartbeat);
  bool mark_silent_down();
  Result<bool> set_leaving(const Id& store, wire::Leaving leaving);

  // Whether a store's use has fallen since this was last asked.
  bool take_shrinkage() { return std::exchange(has_shrunk_, false); }

  // For a while, it gets only the copies that no other store can take.
  void shun(const Id& store);

  // Without those that have been retired and switched off.
  [[nodiscard]] std::vector<wire::StoreInfoData> list() const;
  [[nodiscard]] Standings standings() const;
  [[nodiscard]] Id visit_of(const Id& store) const { return stores_.at(store).visit; }

  [[nodiscard]] bool is_up(const Id& store) const {
    return stores_.contains(store) && stores_.at(store).info.up;
  }

  // It is up, and not leaving.
  [[nodiscard]] bool is_in_service(const Id& store) const;

  // What could be written now with so many copies, or with one on each store in service if those
  // are fewer. With none it is not known.
  [[nodiscard]] std::optional<uint64_t> room_bytes(size_t replicas) const;

  // How much faster the stores that are up could be read than they were of late.
  [[nodiscard]] uint64_t spare_bytes_per_s() const;
  [[nodiscard]] bool is_busy() const;  // Little is spare.

  // Since the start, from every store that holds anything.
  [[nodiscard]] bool has_heard_all() const;

  // When the stores that are up had all reported what they really have, unless one has yet to.
  [[nodiscard]] std::optional<Deadline> inventoried_at() const;

  // Just after a restart, a store may simply not have been heard from yet.
  [[nodiscard]] bool is_settled() const;

  // Whether there will be room, once the deletions under way and so many more bytes are gone.
  [[nodiscard]] bool will_have_room(uint64_t stored_bytes, size_t replicas,
                                    const std::map<Id, uint64_t>& freed_bytes = {}) const;
  [[nodiscard]] bool is_deleting() const;

  // Errc::unavailable while waiting may help: stores are expected, or deletions are under way.
  [[nodiscard]] Error too_little_room(uint64_t stored_bytes, size_t replicas) const;
  [[nodiscard]] Error no_room(size_t replicas, std::string problem) const;

 private:
  struct Store {
    wire::StoreInfoData info;  // As the store reported it.
    Deadline last_heard = Clock::now();
    bool was_heard = false;
    bool is_expected = true;
    Deadline shunned_until;  // Zero once that has been noticed to be past.
    Id visit;
    bool is_inventoried = false;
    bool was_empty = false;  // As it came up, so it can have lost nothing.
    uint64_t read_bytes_per_s = 0;
  };

  // A heartbeat under a live store's id, from elsewhere.
  struct Rival {
    std::string address;
    Deadline first_heard;
  };

  Result<void> check_is_alone(const Store& known, const std::string& address);
  Result<void> save(const wire::StoreInfoData& info);

  Database& database_;
  const BlobTable& blobs_;
  Duration repair_after_;
  std::map<Id, Store> stores_;
  std::map<Id, Rival> rivals_;
  bool has_shrunk_ = false;
  Deadline last_inventory_;
  Deadline started_ = Clock::now();
};

}  // namespace stokefs
