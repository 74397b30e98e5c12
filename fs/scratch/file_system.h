// A volume's open files, by handle. It knows nothing of FUSE. Names need no state here, so their
// operations go straight to the link. Belongs to the link's loop, which must not run once it is
// gone. A callback may run inside the call.
#pragma once

#include <list>

#include "core/lru_map.h"
#include "core/work_pool.h"
#include "fs/scratch/chores.h"
#include "fs/scratch/open_file.h"

namespace stokefs::scratch {

// The kernel's limit on read-ahead, writes of mappings and releases that are under way. Each may be
// a MiB of a mapping, which is held until the stores take it.
constexpr unsigned kMaxBackgroundRequests = 32;

class FileSystem {
 public:
  struct Opened {
    InodeData inode;
    uint64_t handle = 0;
    bool is_unchanged = false;  // Since it was last opened here.
  };

  struct Opener {
    int flags = 0;  // As for open().
    pid_t thread = 0;
  };

  struct Write {
    uint64_t offset = 0;
    Bytes bytes;  // At most a blob's worth.
    bool appends = false;
    bool is_from_mapping = false;
  };

  FileSystem(VolumeLink& link, uint64_t memory_bytes);

  // From now on, whenever the metadata service has some.
  void do_chores();

  // For an operation that gives an inode: adds this client's uncommitted writes.
  Callback<InodeData> as_shown(Callback<InodeData> done);

  // What a read needs: it may be a moment old.
  void stat_for_reading(uint64_t handle, Callback<InodeData> done);
  void set(SetRequestData request, std::optional<uint64_t> handle, Callback<InodeData> done);

  void open(const OpenRequestData& request, const Opener& opener, Callback<Opened> done);
  void create(const MakeRequestData& request, const Opener& opener, Callback<Opened> done);

  // Short only at the end of the file.
  void read(uint64_t handle, uint64_t offset, uint64_t length, Callback<std::vector<Buffer>> done);
  void write(uint64_t handle, Write write, Callback<void> done);
  void punch(uint64_t handle, PunchRequestData request, Callback<void> done);
  void sync(uint64_t handle, Callback<void> done);
  void sync_names(Callback<void> done);  // Of files that are new, and have not been closed.

  // For each close(), which also ends the owner's POSIX locks; and once, when the handle is gone.
  void flush(uint64_t handle, uint64_t lock_owner, pid_t thread, Callback<void> done);
  void release(uint64_t handle);

  // Gives the lock that is in the way, if one is. It tries again only while `goes_on` says so.
  using Rival = std::optional<LockData>;
  void lock(uint64_t handle, LockRequestData request, bool waits, std::function<bool()> goes_on,
            Callback<Rival> done);

  // Sends what has been written. It is done once it is idle.
  void flush_all();
  [[nodiscard]] bool is_idle() const;

  [[nodiscard]] uint64_t bytes_written() const { return bytes_written_; }

 private:
  using SharedHandle = std::shared_ptr<Handle>;
  using SharedFile = std::shared_ptr<OpenFile>;

  Result<SharedHandle> find(uint64_t handle) const;
  Result<SharedHandle> find_for_change(uint64_t handle);
  Result<Opened> adopt(const Result<InodeData>& inode, const Opener& opener, bool has_changed_file);
  void refresh(const SharedFile& file, Callback<InodeData> done);
  void accept(const SharedHandle& writer, Write write, Callback<void> done);
  void forget_later(const SharedFile& file);

  // After all that the file's queue has, and in its session.
  template <class Request, class Response>
  void call_in_turn(const SharedFile& file, Operation<Request, Response> operation, Request request,
                    std::type_identity_t<Callback<Response>> done,
                    std::optional<Duration> patience = {}) {
    file->queue.in_turn([=, this, open = file.get(), done = std::move(done)](const Action& next) {
      link_.call(operation, request,
                 [=](const Result<Response>& reply) {
                   if constexpr (std::is_same_v<Response, InodeData>) {
                     open->learn(reply ? *reply : InodeData());
                   }
                   done(reply);
                   next();
                 },
                 {.session = open->session, .patience = patience});
    });
  }

  // In file_system_closes.cpp.
  [[nodiscard]] bool drains() const;
  void flush_as_close(const SharedHandle& handle, Callback<void> done);
  void watch_for_release(const OpenFile& file, Timer& watch, const Action& if_none,
                         Deadline flushed = Clock::now());
  void judge_close(const SharedFile& file);
  void part(const SharedFile& file, Parting parting);

  // In file_system_locks.cpp.
  struct LockWait;
  void try_lock(const std::shared_ptr<LockWait>& wait);
  void take_refusal(const std::shared_ptr<LockWait>& wait, LockData rival);
  void unlock(const SharedFile& file, Locker::Name name);
  void doubt_locks(const Handle& flushed, pid_t thread, const Action& done);
  void release_locks(const Handle& handle);

  VolumeLink& link_;
  Outbox outbox_;
  ReadBudget read_budget_;
  Chores chores_;
  std::map<uint64_t, SharedFile> files_;  // Of the present session.
  std::map<uint64_t, SharedHandle> handles_;
  uint64_t last_handle_ = Id::random().low >> 1U;  // So that a dead worker's are unknown here.
  LruMap<uint64_t, uint64_t> opened_versions_;
  std::list<Timer> lock_timers_;
  uint64_t last_doubt_ = 0;
  size_t background_requests_ = 0;  // Or more: any read counts.
  uint64_t bytes_written_ = 0;
  WorkPool onlooker_;  // Looks at writers' descriptors.
};

}  // namespace stokefs::scratch
