// The read-only tree of datasets that a mount shows, by inode number. It knows nothing of FUSE.
// Belongs to the cluster's loop. A callback may run inside the call, when nothing has to be
// fetched.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/disk_cache/local_cache.h"
#include "client/read/file_reader.h"
#include "client/use_reporter.h"
#include "fs/dataset/memory_plan.h"
#include "fs/dataset/plan_admission.h"
#include "fs/dataset/plan_protocol.h"
#include "fs/dataset/planner.h"
#include "fs/dataset/top_level.h"
#include "fs/dataset/version_keeper.h"
#include "fs/fuse/shared_state.h"

namespace stokefs {

constexpr uint64_t kRootInode = 1;

struct FileSystemOptions {
  std::vector<Id> only;  // The versions to show; if none, all.
  uint64_t memory_bytes = 0;
  Duration timeout{};
  bool prefetch = true;
  std::optional<CacheOptions> cache;
};

class FileSystem {
 public:
  // An inode number of 0 says that there is no such name.
  struct Found {
    struct stat attributes{};
    Duration name_lasts{};  // How long the kernel may believe each.
    Duration attributes_last{};
  };

  struct Listed {
    std::string_view name;
    Found found;
    bool is_complete = true;  // Else only the inode number and the type are set.
    uint64_t next_offset = 0;
  };

  // Returns false, without taking the entry, when it is full.
  using ListSink = std::function<bool(const Listed&)>;

  FileSystem(Cluster& cluster, SharedState& shared, KernelCache& kernel, FileSystemOptions options);

  void lookup(uint64_t parent, std::string name, pid_t caller, Callback<Found> done);
  void attributes(uint64_t inode, Callback<Found> done);
  void path_of(uint64_t inode, Callback<std::string> done);  // Of a file, from NAME@N.
  void read_link(uint64_t inode, Callback<std::string> done);

  // With no name, gives all names, each ended by a zero byte.
  void xattr(uint64_t inode, std::string name, Callback<std::string> done);

  // Whether the kernel should be told now to ask for no more attributes, which cannot be undone.
  bool should_end_xattrs(std::string_view name, uint64_t inode, uint32_t caller_uid);

  // Gives at least one entry, unless the listing is at its end.
  void list(uint64_t inode, uint64_t offset, ListSink sink, Callback<void> done);

  // Short only at the end of the file.
  void read(uint64_t inode, uint64_t offset, uint64_t length, bool direct,
            const Callback<std::vector<Buffer>>& done);

  void plan(uint64_t directory, const PlanRequest& request, Caller caller,
            Callback<PlanReply> done);

  // The answer to KernelCache::ask_if_cached.
  void on_cached(uint64_t inode, bool is_cached) { planner_.on_cached(inode, is_cached); }

  [[nodiscard]] struct statvfs usage() const;

  // Brings the shared counters up to date.
  void update_counters();

  // While true, a thread may be waiting in the kernel for a request to be answered.
  [[nodiscard]] bool is_in_kernel() const {
    return reader_.is_pushing() || planner_.is_pushing() || notifier_.unfinished() > 0;
  }

  // Tells the cluster that nothing is in use, and lets the cache finish writing. Runs the loop.
  void leave();

 private:
  using SharedDataset = std::shared_ptr<OpenVersion>;

  Result<SharedDataset> dataset_of(uint64_t inode);
  template <class T, class Ask>
  void query(uint64_t inode, Ask ask, Callback<T> done);

  void lookup_top(const std::string& name, pid_t caller, const Callback<Found>& done);
  Result<Found> top_entry(const std::string& name, const wire::VersionInfoData* version);
  Result<Found> dataset_root(uint64_t inode);
  Result<void> list_root(uint64_t offset, const ListSink& sink) const;
  [[nodiscard]] Found root() const;
  void find_planned(uint64_t directory, std::string_view path, const Caller& caller,
                    const Callback<std::optional<ReadPlan::File>>& done);
  void report_failed_read(uint64_t inode, const SharedDataset& dataset, const Node& file,
                          const Error& error);
  void remember_failure(uint64_t inode, const Error& error);
  void on_catalog();
  [[nodiscard]] Deadline deadline() const { return Clock::now() + options_.timeout; }

  Cluster& cluster_;
  SharedState& shared_;
  KernelCache& kernel_;
  FileSystemOptions options_;

  TopLevel top_;
  uint64_t idle_acl_checks_ = 0;
  std::map<uint32_t, SharedDataset> datasets_;  // By slot.

  // The kernel repeats a failed read at once, which must not wait or be logged again.
  struct FailedRead {
    Error error;
    Deadline until;
  };
  LruMap<uint64_t, FailedRead> failed_reads_;

  struct Counts {
    BlobReader::Counts fetched;
    uint64_t pushed = 0;
    uint64_t cache_hits = 0;
    uint64_t unkept = 0;
    uint64_t index = 0;
    uint64_t planned = 0;
  };
  Counts tallied_;

  MemoryPlan memory_;
  std::unique_ptr<LocalCache> cache_;  // Null if there is none.
  SegmentCache segments_;
  UseReporter use_;
  VersionKeeper keeper_;
  FileReader reader_;
  Planner planner_;
  WorkPool notifier_;
};

}  // namespace stokefs
