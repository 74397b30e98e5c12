// Reads one version of a file, and fetches ahead of those who read it in order.
// Belongs to the link's loop. A callback may run inside the call.
#pragma once

#include "client/volume/byte_counter.h"
#include "client/volume/fetch.h"

namespace stokefs::scratch {

// For all that a client has fetched ahead.
struct ReadBudget {
  uint64_t bytes = 0;
  ByteCounter used;
};

class ReadWindows {
 public:
  // One reader's progress.
  struct Stream {
    uint64_t next = 0;
    uint64_t run_bytes = 0;
    uint64_t fetched_to = 0;
  };

  ReadWindows(VolumeLink& link, ReadBudget& budget, uint64_t inode)
      : link_(link), budget_(budget), inode_(inode), expiry_(link.cluster().loop()) {}

  // Told of each fetch before its readers are.
  std::function<void(const Fetched&)> on_fetched = [](const Fetched&) {};

  // Short only at the end of the file, which is thought to have `size` bytes.
  void read(Stream& stream, uint64_t offset, uint64_t length, uint64_t size,
            Callback<std::vector<Buffer>> done);

  // For when the file has changed.
  void clear() { windows_.clear(); }

 private:
  struct Window;
  struct Read;

  void fetch_ahead(Stream& stream, uint64_t offset, uint64_t size);
  std::shared_ptr<Window> start(uint64_t begin, uint64_t end, Lane lane);
  static void gather(const std::shared_ptr<Read>& read);

  VolumeLink& link_;
  ReadBudget& budget_;
  uint64_t inode_;
  std::map<uint64_t, std::shared_ptr<Window>> windows_;  // By their ends.
  Timer expiry_;
  Lifetime lifetime_;
};

}  // namespace stokefs::scratch
