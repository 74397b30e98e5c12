// A volume's open files, by handle. It knows nothing of FUSE. Names need no state here, so their
// operations go straight to the link. Belongs to the link's loop, which must not run once it is
// gone. A callback may run inside the call.
#pragma once

#include <list>

#include "client/volume/compactor.h"
#include "client/volume/open_file.h"
#include "core/lru_map.h"
#include "core/work_pool.h"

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
    bool may_go_on = false;  // The kernel may have cut its caller's write here.
    bool syncs = false;
  };

  FileSystem(VolumeLink& link, uint64_t memory_bytes, DropPages drop_pages = nullptr);
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  ~FileSystem();

  // From now on, whenever the metadata service has some.
  void start_compacting();

  // For an operation that gives an inode: adds this client's uncommitted writes.
  Callback<InodeData> as_shown(Callback<InodeData> done);

  // What a read needs: it may be a moment old.
  void stat_for_reading(uint64_t handle, Callback<InodeData> done);
  void set(SetRequestData request, std::optional<uint64_t> handle, Callback<InodeData> done);

  void open(OpenRequestData request, const Opener& opener, Callback<Opened> done);
  void create(MakeRequestData request, const Opener& opener, Callback<Opened> done);

  // Short only at the end of the file. `is_cached` says that the kernel keeps the pages.
  void read(uint64_t handle, uint64_t offset, uint64_t length, bool is_cached,
            Callback<std::vector<Buffer>> done);
  void write(uint64_t handle, Write write, Callback<void> done);
  void punch(uint64_t handle, PunchRequestData request, Callback<void> done);
  void sync(uint64_t handle, Callback<void> done);
  void after_writes(uint64_t inode, const Action& action);  // Which may run inside the call.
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

  // While true, a thread may be waiting in the kernel for a request to be answered.
  [[nodiscard]] bool is_in_kernel() const { return page_pool_.dropper.unfinished() > 0; }

  [[nodiscard]] uint64_t bytes_written() const { return bytes_written_; }

 private:
  using SharedHandle = std::shared_ptr<Handle>;
  using SharedFile = std::shared_ptr<OpenFile>;

  Result<SharedHandle> find(uint64_t handle) const;
  Result<SharedHandle> find_for_change(uint64_t handle);
  Result<Opened> adopt(const Result<InodeData>& inode, const Opener& opener, bool has_changed_file,
                       std::optional<uint64_t> cached_version = {});
  void when_twins_have_room(const Action& action, Deadline since = Clock::now());
  void refresh(const SharedFile& file, Callback<InodeData> done);
  void accept(const SharedHandle& writer, Write write, Callback<void> done);
  void report_failed_read(OpenFile& file, const Error& error);
  void forget_later(const SharedFile& file);
  void fence_after_lapse(bool has_ended);
  void flush_files(const std::vector<SharedFile>& files, Callback<void> done);
  void after(Duration pause, Action action);

  // After all that the file's queue has, and within its fence.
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
                 {.fence = open->fence, .patience = patience});
    });
  }

  // In file_system_closes.cpp.
  [[nodiscard]] bool drains() const;
  void when_close_is_settled(uint64_t inode, const Action& action, Deadline since = Clock::now());
  void flush_as_close(const SharedHandle& handle, Callback<void> done);
  void watch_for_release(const OpenFile& file, Timer& watch, const Action& if_none,
                         Deadline flushed = Clock::now());
  void judge_close(const SharedFile& file);
  void part(const SharedFile& file, Parting parting);

  // In file_system_locks.cpp.
  struct LockWait;
  void try_lock(const std::shared_ptr<LockWait>& wait);
  void try_lock_later(const std::shared_ptr<LockWait>& wait, const LockData& rival);
  void take_refusal(const std::shared_ptr<LockWait>& wait, LockData rival);
  void unlock(const SharedFile& file, Locker::Name name);
  void doubt_locks(const Handle& flushed, pid_t thread, const Action& done);
  void release_locks(const Handle& handle);

  VolumeLink& link_;
  Outbox outbox_;
  ContentReader::Pool read_pool_;
  MappedPages::Pool page_pool_;
  Compactor compactor_;
  std::map<uint64_t, SharedFile> files_;  // But for those that are fenced.
  std::map<uint64_t, SharedHandle> handles_;
  uint64_t last_handle_ = Id::random().low >> 1U;  // So that a dead worker's are unknown here.
  LruMap<uint64_t, uint64_t> opened_versions_;
  std::list<Timer> timers_;
  uint64_t last_doubt_ = 0;
  size_t background_requests_ = 0;  // Or more: any read counts.
  uint64_t bytes_written_ = 0;
  WorkPool onlooker_;  // Looks at writers' descriptors.
};

}  // namespace stokefs::scratch
