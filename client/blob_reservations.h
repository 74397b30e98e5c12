// Full blobs that are placed before their bytes exist. With failover, each round of placing costs a
// transaction of etcd, so a fast writer reserves as many at once as it has lately been filling.
// Belongs to one event loop, except for take().
#pragma once

#include <deque>
#include <mutex>

#include "client/blob_sender.h"

namespace stokefs {

constexpr size_t kMostReservedBlobs = 64;

// The next of a stream's blob ids.
Id spread_id(uint64_t number);

class BlobReservations {
 public:
  struct Reservation {
    Id blob;
    std::vector<Id> stores;
  };

  // Gives back blobs that have not been written, and may not have been placed.
  using Release = std::function<void(std::vector<Id>)>;

  BlobReservations(EventLoop& loop, BlobSender::Allocate reserve, Release release)
      : reserve_(std::move(reserve)), release_(std::move(release)), expiry_(loop) {}

  // For each full blob, from any thread. It must be followed by top_up().
  std::optional<Reservation> take();

  void top_up();

  // With every answer to the same writer's other allocations.
  void hear(const Result<wire::PlacementsData>& placements);

  // Gives all back. `done` is called once none is on its way, which may be inside the call.
  void release_all(Action done = [] {});

  [[nodiscard]] bool is_active() const { return expiry_.running(); }

 private:
  void on_reserved(std::vector<Id> blobs, Deadline until,
                   const Result<wire::PlacementsData>& placements);
  void release_held();

  BlobSender::Allocate reserve_;
  Release release_;
  size_t most_ = 0;  // As the service last said.
  uint64_t next_number_ = Id::random().low;
  bool is_reserving_ = false;
  std::vector<Action> releasing_;  // That wait for the answer.
  Timer expiry_;

  std::mutex mutex_;  // Guards the next three.
  std::deque<Reservation> held_;
  Deadline held_until_;
  std::deque<Deadline> takes_;  // The latest.

  Lifetime lifetime_;
};

}  // namespace stokefs
