// What one client has yet to do to one file, in order. Writes gather into batches, which go to the
// stores side by side and are committed in turn. Belongs to the outbox's loop, and must stay until
// it is idle. A callback may run inside the call.
#pragma once

#include "fs/scratch/outbox.h"

namespace stokefs::scratch {

class WriteQueue {
 public:
  struct Hooks {
    std::function<uint64_t()> version;  // The file's, as last heard.
    std::function<void(const InodeData&)> on_commit;
    std::function<void(const Error&)> on_loss;  // Of writes that were accepted.
  };

  WriteQueue(Outbox& outbox, uint64_t inode, const Id& session, Hooks hooks);
  ~WriteQueue();

  // Copies at most a blob's worth, and accepts it once there is memory to spare. Where the volume
  // is short of room it first commits it, so that the write itself fails.
  void write(uint64_t offset, Bytes bytes, Callback<void> done);

  // Once all earlier writes are committed. `is_close` marks the place of a close for the drain.
  void flush(bool is_close, Callback<void> done);

  // Has the next flush make all changes to the file durable, even if nothing has been written.
  void owe_sync() { owes_sync_ = true; }

  // Runs the action after all that came earlier, and nothing else until it calls its argument.
  void in_turn(std::function<void(Action next)> action);

  // Makes the inode show what has not been committed.
  void overlay(InodeData& inode) const;
  [[nodiscard]] bool overlaps(uint64_t begin, uint64_t end) const;
  [[nodiscard]] bool has_writes() const { return overlaps(0, UINT64_MAX); }
  [[nodiscard]] bool is_empty() const { return steps_.empty(); }

 private:
  struct Step;
  using SharedStep = std::shared_ptr<Step>;

  Step& gathering_step();
  void seal();
  void advance();
  void commit();
  void conclude(size_t count, const Result<void>& outcome);

  Outbox& outbox_;
  uint64_t inode_;
  Id session_;
  Hooks hooks_;
  std::deque<SharedStep> steps_;
  uint64_t known_version_ = 0;  // Before which no other client's write is hidden by the overlay.
  bool owes_sync_ = false;
  bool is_busy_ = false;
  bool is_advancing_ = false;
  Timer seal_;
};

}  // namespace stokefs::scratch
