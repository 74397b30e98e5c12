// What can be done with a volume's open files, by handle. It knows nothing of FUSE. Names need no
// state here, so their operations go straight to the link. Belongs to the link's loop. A callback
// may run inside the call, and destroying the file system drops those that wait.
#pragma once

#include "client/volume/close_tracker.h"
#include "client/volume/compactor.h"
#include "client/volume/lock_client.h"
#include "core/lru_map.h"

namespace stokefs::scratch {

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
    std::optional<MappedPages::Cache> cache;  // With O_RDWR, if the kernel keeps what it has.
  };

  struct Write {
    uint64_t offset = 0;
    Bytes bytes;  // At most a blob's worth.
    bool appends = false;
    bool is_from_mapping = false;
    bool may_go_on = false;  // The kernel may have cut its caller's write here.
    bool syncs = false;
    std::optional<pid_t> thread = 0;  // The kernel names none for a mapping.
  };

  FileSystem(VolumeLink& link, uint64_t memory_bytes, DropPages drop_pages = nullptr,
             LockHolderTable* lock_holders = nullptr);
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  ~FileSystem();

  // From now on, whenever the metadata service has some.
  void start_compacting();

  // For an operation that gives an inode: adds this client's uncommitted writes.
  Callback<InodeData> as_shown(Callback<InodeData> done);

  // What a read needs: it may be a moment old.
  void stat_for_reading(uint64_t handle, Callback<InodeData> done);
  void set(SetRequestData request, std::optional<uint64_t> handle, Callback<InodeData> done,
           std::optional<pid_t> thread = {});

  void open(OpenRequestData request, const Opener& opener, Callback<Opened> done);
  void create(MakeRequestData request, const Opener& opener, Callback<Opened> done);

  [[nodiscard]] bool knows(uint64_t handle) const {
    return static_cast<bool>(files_.find_handle(handle));
  }
  [[nodiscard]] bool is_fenced(uint64_t handle) const {
    const auto found = files_.find_handle(handle);
    return found && *(*found)->file->fence;
  }

  // Opens the file for reading under a handle that is in use already, such as a dead worker's.
  void reopen(uint64_t handle, uint64_t inode, const Callback<void>& done);

  // Short only at the end of the file. `is_cached` says that the kernel keeps the pages.
  void read(uint64_t handle, uint64_t offset, uint64_t length, bool is_cached,
            Callback<std::vector<Buffer>> done);
  void write(uint64_t handle, Write write, Callback<void> done);
  void punch(uint64_t handle, PunchRequestData request, Callback<void> done,
             std::optional<pid_t> thread = {});
  void sync(uint64_t handle, Callback<void> done);
  void after_writes(uint64_t inode, const Action& action);  // Which may run inside the call.
  void sync_names(Callback<void> done);  // Of files that are new, and have not been closed.

  // For each close(), which also ends the owner's POSIX locks; and once, when the handle is gone.
  void flush(uint64_t handle, uint64_t lock_owner, pid_t thread, Callback<void> done);
  void release(uint64_t handle);

  // As LockClient::lock.
  using Rival = LockClient::Rival;
  void lock(uint64_t handle, const LockRequestData& request, bool waits,
            std::function<bool()> goes_on, Callback<Rival> done) {
    locks_.lock(handle, request, waits, std::move(goes_on), std::move(done));
  }

  [[nodiscard]] bool has_lost_lock(uint64_t handle) const {
    return files_.lock_holders.has_lost(handle);
  }

  // Sends what has been written. It is done once it is idle.
  void flush_all() { files_.flush_all(); }
  [[nodiscard]] bool is_idle() const { return files_.is_idle(); }

  // While true, a thread may be waiting in the kernel for a request to be answered.
  [[nodiscard]] bool is_in_kernel() const { return page_pool_.dropper.unfinished() > 0; }

  // Leaves so much of the memory for reading ahead to another use, until the next call.
  void lend_memory(uint64_t bytes) {
    lent_.resize(bytes);
    read_pool_.cache.make_room(0);
  }
  [[nodiscard]] uint64_t reading_memory_bytes() const {
    return read_pool_.cache.budget().limit_bytes();
  }

  [[nodiscard]] uint64_t bytes_written() const { return bytes_written_; }
  [[nodiscard]] uint64_t sent_blobs() const { return outbox_.sent_blobs(); }

 private:
  Result<SharedHandle> find_for_reading(uint64_t handle) const;
  Result<SharedHandle> find_for_change(uint64_t handle);
  Result<Opened> adopt(const Result<InodeData>& inode, const Opener& opener, bool has_changed_file,
                       std::optional<uint64_t> cached_version = {});
  void when_twins_have_room(const Action& action, Deadline since = Clock::now());
  void refresh(const SharedFile& file, Callback<InodeData> done);
  void accept(const SharedHandle& writer, Write write, Callback<void> done);
  void report_failed_read(OpenFile& file, const Error& error);

  VolumeLink& link_;
  Outbox outbox_;
  ContentReader::Pool read_pool_;
  ByteBudget::Charge lent_ = read_pool_.cache.budget().charge(0);
  MappedPages::Pool page_pool_;
  Compactor compactor_;
  FileTable files_;
  LockClient locks_;
  CloseTracker closes_;
  LruMap<uint64_t, uint64_t> opened_versions_;
  std::set<uint64_t> reopening_;  // Handles that the kernel still has.
  TimerSet timers_;
  uint64_t bytes_written_ = 0;
  Lifetime lifetime_;
};

}  // namespace stokefs::scratch
