// Tells the drain which flush was a file's last. The kernel does not say, so this goes by the
// release that follows, or else by the writers' descriptors. Belongs to the link's loop.
#pragma once

#include "client/volume/file_table.h"
#include "core/timer_set.h"
#include "core/work_pool.h"

namespace stokefs::scratch {

class CloseTracker {
 public:
  CloseTracker(VolumeLink& link, FileTable& files)
      : link_(link),
        files_(files),
        timers_(link.clients().loop()),
        onlooker_(link.clients().loop(), 1) {}

  // Otherwise a close is only a flush.
  [[nodiscard]] bool drains() const;

  // For a writer that opens the file: else the drain might never have the file as it was at the
  // last close. The action may run inside the call.
  void when_settled(uint64_t inode, const Action& action, Deadline since = Clock::now());

  // Commits the handle's writes, as what may be its close.
  void flush(const SharedHandle& handle, Callback<void> done);

 private:
  void watch_for_release(const SharedFile& file, Deadline flushed);
  void judge_close(const SharedFile& file);

  VolumeLink& link_;
  FileTable& files_;
  TimerSet timers_;
  Lifetime lifetime_;
  WorkPool onlooker_;  // Looks at writers' descriptors.
};

}  // namespace stokefs::scratch
