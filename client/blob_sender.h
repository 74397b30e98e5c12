// Has sealed blobs placed and writes their copies, to other stores where one fails or stalls.
// Belongs to its clients' loop. Its users bound the queue.
#pragma once

#include <deque>
#include <set>

#include "client/clients.h"

namespace stokefs {

class BlobSender {
 public:
  using Allocate =
      std::function<void(std::vector<wire::BlobWishData>, Callback<wire::PlacementsData>)>;

  BlobSender(Clients& clients, Duration timeout, Allocate allocate)
      : stores_(clients.stores()),
        timeout_(timeout),
        allocate_(std::move(allocate)),
        stall_watch_(clients.loop()) {}

  // The copies are durable when it succeeds. `reserved` has its stores, if it has been placed.
  void send(const BlobHeader& header, std::vector<Buffer> sealed, Callback<void> done,
            std::vector<Id> reserved = {});

 private:
  struct Copy {
    bool is_written = false;
    std::optional<Error> error;
    bool is_reported = false;  // The service has been asked for another store in its place.
  };

  // A blob is sent once it has been placed, and placed again if a store fails it.
  struct Outgoing {
    BlobHeader header;
    std::vector<Buffer> sealed;
    Callback<void> done;
    std::vector<Id> stores;
    bool is_being_placed = false;
    bool has_turn = false;      // To be written.
    std::map<Id, Copy> copies;  // That have been sent.
  };
  using SharedBlob = std::shared_ptr<Outgoing>;

  void start_waiting();
  void start_placed();
  void wish(const SharedBlob& blob);
  void allocate();
  void place(const std::vector<SharedBlob>& blobs, const Result<wire::PlacementsData>& placements);
  void advance(const SharedBlob& blob);
  void write(const SharedBlob& blob, const Id& store);
  void finish(const SharedBlob& blob, const Result<void>& outcome);
  bool is_stalled(const Outgoing& blob, const Id& store);
  void watch_for_stalls();

  StoreClient& stores_;
  Duration timeout_;
  Allocate allocate_;
  std::deque<SharedBlob> waiting_;
  std::set<SharedBlob> open_;
  std::vector<SharedBlob> unplaced_;
  std::deque<SharedBlob> placed_;  // That wait for their turns.
  size_t writing_ = 0;
  bool allocating_ = false;
  Timer stall_watch_;
  Lifetime lifetime_;
};

}  // namespace stokefs
