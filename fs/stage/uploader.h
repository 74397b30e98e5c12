// Has sealed blobs placed, writes their copies, and files their receipts.
// Made and destroyed on the loop's thread, which must not run once it is gone.
#pragma once

#include <set>

#include "fs/stage/lease.h"
#include "meta/receipt.h"

namespace stokefs {

struct SealedBlob {
  Id id = Id::random();
  uint32_t length = 0;
  Buffer blocks;
  std::vector<ChunkNote> notes;
};

class Uploader {
 public:
  Uploader(Bridge& bridge, Lease& lease)
      : bridge_(bridge), lease_(lease), stall_watch_(bridge.cluster().loop()) {}

  // From any thread. `done` is called on the loop if all goes well; else the halt is raised.
  void send(SealedBlob blob, Action done);

  [[nodiscard]] bool has_written() const { return has_written_; }

 private:
  struct Copy {
    bool is_written = false;
    std::optional<Error> error;
    bool is_reported = false;  // The service has been asked for another store in its place.
  };

  // A blob is sent once it has been placed, and placed again if a store fails it.
  struct Outgoing {
    SealedBlob content;
    Action done;
    std::vector<Id> stores;
    bool is_being_placed = false;
    std::map<Id, Copy> copies;  // That have been sent.
  };
  using SharedBlob = std::shared_ptr<Outgoing>;

  void start_waiting();
  void wish(const SharedBlob& blob);
  void allocate();
  void retry_with_room(const std::vector<SharedBlob>& blobs);
  Result<void> place(const std::vector<SharedBlob>& blobs, const wire::PlacementsData& placements);
  void advance(const SharedBlob& blob);
  void write(const SharedBlob& blob, const Id& store);
  void file_receipt(const SharedBlob& blob);
  bool is_stalled(const Outgoing& blob, const Id& store);
  void watch_for_stalls();

  Bridge& bridge_;
  Lease& lease_;
  std::deque<SharedBlob> waiting_;
  std::set<SharedBlob> open_;
  std::vector<SharedBlob> unplaced_;
  bool allocating_ = false;
  bool has_written_ = false;
  Timer stall_watch_;
};

}  // namespace stokefs
