// What one client has yet to do to one file, in order. Writes gather into batches, which go to the
// stores side by side and are committed in turn. Belongs to the outbox's loop, and must stay until
// it is idle or the outbox is gone. A callback may run inside the call.
#pragma once

#include "client/volume/mapped_pages.h"

namespace stokefs::scratch {

class WriteQueue {
 public:
  struct Hooks {
    std::function<uint64_t()> version;  // The file's, as last heard.
    std::function<void(const InodeData&)> on_commit;
    std::function<void(const Error&)> on_loss;  // Of writes that were accepted.
  };

  struct Write {
    uint64_t offset = 0;  // For an append, where the file seems to end.
    Bytes bytes;          // At most a blob's worth.
    bool appends = false;
    bool may_go_on = false;              // The kernel may have cut its caller's write here.
    std::shared_ptr<MappedPages> pages;  // If it is the write-back of a mapping.
  };

  // What a flush is, for the drain.
  enum class Mark : uint8_t { none, close, sync };

  WriteQueue(Outbox& outbox, uint64_t inode, Fence fence, Hooks hooks);

  // Copies it, and accepts it once there is memory to spare. Where the volume
  // is short of room it first commits it, so that the write itself fails.
  void write(Write write, Callback<void> done);

  // The last write was not cut, or its caller would not have got so far.
  void expect_no_rest();

  // Once all earlier writes are committed.
  void flush(Mark mark, Callback<void> done);

  // Has the next flush make all changes to the file durable, even if nothing has been written.
  void owe_sync() { owes_sync_ = true; }

  // Runs the action after all that came earlier, and nothing else until it calls its argument.
  void in_turn(std::function<void(Action next)> action);

  // Drops all that waits, without a word. For when the file system goes.
  void abandon();

  // Makes the inode show what has not been committed.
  void overlay(InodeData& inode) const;
  [[nodiscard]] bool overlaps(uint64_t begin, uint64_t end) const;  // An append may land anywhere.
  [[nodiscard]] bool has_writes() const { return overlaps(0, UINT64_MAX); }
  [[nodiscard]] bool has_write_backs() const;
  [[nodiscard]] bool is_empty() const { return steps_.empty(); }

 private:
  struct Step;
  using SharedStep = std::shared_ptr<Step>;

  Step& gathering_step(const Write& write);
  [[nodiscard]] bool awaits_rest() const;
  void seal_when_due();
  void add_after_writes(SharedStep step);
  void write_through(const Write& write, Callback<void> done);
  void seal();
  void send(const SharedStep& step);
  void advance();
  [[nodiscard]] bool is_awaited() const;
  void commit();
  void take_commit(size_t count, const Time& mtime, const Result<InodeData>& inode);
  void merge(Step& step);
  void conclude(size_t count, const Result<void>& outcome);

  Outbox& outbox_;
  uint64_t inode_;
  Fence fence_;
  Hooks hooks_;
  std::deque<SharedStep> steps_;
  std::vector<SharedStep> held_back_;  // Until the rest of an append has come.
  uint64_t known_version_ = 0;  // Before which no other client's write is hidden by the overlay.
  bool owes_sync_ = false;
  bool is_busy_ = false;
  bool is_advancing_ = false;
  Timer seal_;
};

}  // namespace stokefs::scratch
