// Decides which reads go through a swarm's trees. That pays only while the stores are short of
// bandwidth and other nodes want the same bytes. No I/O happens here. docs/peers.md gives the rules
// in words.
#pragma once

#include "core/clock.h"
#include "store/client/blob_reader.h"

namespace stokefs::peer {

class SharingPolicy {
 public:
  explicit SharingPolicy(std::function<bool()> are_cores_busy)
      : are_cores_busy_(std::move(are_cores_busy)) {}

  // `members` includes this one.
  void on_swarm(size_t members, uint64_t spare_bytes_per_s);
  void on_store_read(Duration took, Deadline now);

  // For each request that this node makes or answers in a tree.
  void on_answer(uint64_t bytes, bool was_shared, Deadline now);

  // Both are asked for a read that begins now. The first says whether all ranges are wanted.
  bool shares_all(Deadline now);
  bool shares(const BlobRange& range, Deadline now);

  [[nodiscard]] bool are_stores_strained(Deadline now) const;
  [[nodiscard]] bool has_shared_since(Deadline time) const { return last_shared_ > time; }

 private:
  std::function<bool()> are_cores_busy_;  // This host's.
  bool is_pool_outnumbered_ = false;
  unsigned slow_reads_ = 0;  // Less the others.
  Deadline strained_until_;
  Deadline last_active_ = Deadline::min();
  Deadline last_shared_ = Deadline::min();
  unsigned credit_ = 0;  // In large requests.
};

}  // namespace stokefs::peer
