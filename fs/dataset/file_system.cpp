#include "fs/dataset/file_system.h"

#include <unistd.h>

#include <algorithm>

#include "core/acl.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "fs/dataset/inode.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr Duration kForever = 24h * 365 * 10;
constexpr Duration kFailedReadTime = 250ms;
constexpr Duration kLastWritesTime = 2s;
constexpr size_t kRememberedFailures = 4096;
constexpr uint64_t kDotEntries = 2;
constexpr uint64_t kKernelBytesPerFile = 2 * kKiB;  // Its inode and its name.

void set_size_and_times(struct stat& status, uint64_t size, const timespec& time) {
  status.st_size = static_cast<off_t>(size);
  status.st_blocks = static_cast<blkcnt_t>(divide_up(size, 512));
  status.st_atim = status.st_mtim = status.st_ctim = time;
}

// `within` is any inode of the same directory tree.
FileSystem::Found found_of(const Node& node, Inode within, const SharedState& shared) {
  const wire::Entry& entry = node.entry();
  const bool directory = is_directory(entry);
  const uint64_t size = directory ? kPageBytes : entry.size();
  FileSystem::Found found{.name_lasts = kForever, .attributes_last = kForever};
  struct stat& status = found.attributes;
  status.st_ino =
      Inode{within.slot, directory && within.by_number, directory ? node.position : entry.inode()}
          .number();
  status.st_mode = entry.mode();
  if (const auto acl = access_acl_of(shared.has_ended_xattrs ? node.xattrs() : "", entry.mode())) {
    status.st_mode = acl->safe_mode(entry.mode());
  }
  status.st_nlink = entry.links();
  status.st_uid = node.owner().uid();
  status.st_gid = node.owner().gid();
  set_size_and_times(status, size, {.tv_sec = entry.mtime_s(), .tv_nsec = entry.mtime_ns()});
  return found;
}

FileSystem::Listed bare_directory(std::string_view name, uint64_t inode, uint64_t next_offset) {
  FileSystem::Listed listed{.name = name, .is_complete = false, .next_offset = next_offset};
  listed.found.attributes.st_ino = inode;
  listed.found.attributes.st_mode = S_IFDIR;
  return listed;
}

// False if the sink is full.
bool list_dots(uint64_t self, uint64_t parent, uint64_t offset, const FileSystem::ListSink& sink) {
  return (offset > 0 || sink(bare_directory(".", self, 1))) &&
         (offset > 1 || sink(bare_directory("..", parent, 2)));
}

// Lists no further than one segment goes, so that it is never run again half done.
Result<void> list_children(IndexView& view, const Node& directory, Inode inode, uint64_t offset,
                           std::optional<Deadline> prefetch_by, const FileSystem::ListSink& sink,
                           const SharedState& shared) {
  const wire::Entry& entry = directory.entry();
  if (!is_directory(entry)) {
    return fail(Errc::invalid, "it is not a directory");
  }
  uint64_t next = minus_or_zero(offset, kDotEntries);
  Node child;
  if (next < child_count(entry)) {
    child = TRY(view.at(first_child(entry) + static_cast<uint32_t>(next)));
    if (prefetch_by) {
      view.expect_next(child, *prefetch_by);
    }
  }
  const uint64_t parent =
      inode.position == 0 ? kRootInode : Inode{inode.slot, inode.by_number, entry.inode()}.number();
  if (!list_dots(inode.number(), parent, offset, sink)) {
    return {};
  }
  for (; next < child_count(entry) && child.position < child.home->segment.end(); ++next) {
    if (!sink({child.name(), found_of(child, inode, shared), true, kDotEntries + next + 1})) {
      break;
    }
    ++child.position;
  }
  return {};
}

bool fits_memory(const wire::VersionInfoData& version, uint64_t room_bytes) {
  const uint64_t page_bytes = kernel_page_bytes();
  const uint64_t cached_bytes =
      std::max(version.bytes + (version.files * page_bytes / 2), version.files * page_bytes);
  return cached_bytes + (version.files * kKernelBytesPerFile) < room_bytes / 4 * 3;
}

BlobSource first_source(StoreClient& stores, LocalCache* cache) {
  if (cache != nullptr) {
    return std::bind_front(&LocalCache::read, cache);
  }
  return source_of(stores);
}

}  // namespace

FileSystem::FileSystem(Cluster& cluster, SharedState& shared, KernelCache& kernel,
                       FileSystemOptions options)
    : cluster_(cluster),
      shared_(shared),
      kernel_(kernel),
      options_(std::move(options)),
      top_(options_.only),
      memory_(MemoryPlan::of(options_.memory_bytes, options_.cache.has_value())),
      cache_(options_.cache
                 ? std::make_unique<LocalCache>(cluster.loop(), source_of(cluster.stores()),
                                                *options_.cache, memory_.cache_bytes)
                 : nullptr),
      segments_(memory_.index_bytes +
                (options_.prefetch ? 0 : memory_.fetched_bytes + memory_.plan_bytes)),
      use_(cluster, shared.client),
      keeper_(cluster, shared, top_, use_, options_.timeout, [this] { on_catalog(); }),
      reader_(cluster.loop(), first_source(cluster.stores(), cache_.get()),
              options_.prefetch ? memory_.fetched_bytes : 0,
              [&kernel](uint64_t inode, Bytes content) { return kernel.store(inode, content); }),
      planner_(cluster.loop(), reader_, kernel, std::bind_front(&FileSystem::dataset_of, this),
               {memory_.plan_bytes, memory_.fetched_bytes / 4 * 3, options_.timeout}),
      notifier_(cluster.loop(), 1) {
  for (const Id& version : options_.only) {
    use_.hold(version);
  }
  on_catalog();
  // An earlier worker may have been reading any version that has a slot.
  for (uint32_t slot = 1; cache_ && slot <= shared_.slot_count; ++slot) {
    if (top_.find(shared_.version_in(slot)) != nullptr) {
      cache_->hold(shared_.version_in(slot));
    }
  }
  cluster_.watch([this] { on_catalog(); });
}

void FileSystem::on_catalog() {
  reader_.set_breadth(cluster_.stores().breadth());
  const wire::CatalogData& catalog = cluster_.catalog();
  const uint64_t room_bytes = page_cache_room();
  planner_.refresh(room_bytes, cluster_.stores().breadth());
  for (const auto& [slot, dataset] : datasets_) {
    dataset->fits_memory = fits_memory(dataset->index->version(), room_bytes);
    dataset->policy.forget_old(Clock::now());
  }
  if (catalog.revision == top_.revision()) {
    return;
  }
  use_.report();
  const timespec before = top_.changed();
  const std::vector<std::string> moved = top_.adopt(catalog);
  keeper_.on_catalog();
  if (top_.changed().tv_sec == before.tv_sec && top_.changed().tv_nsec == before.tv_nsec) {
    return;
  }
  std::erase_if(datasets_, [this](const auto& open) {
    const Id& version = open.second->index->version().id;
    const bool is_removed = top_.find(version) == nullptr;
    if (is_removed && cache_) {
      cache_->release(version);
    }
    return is_removed;
  });
  // Forgetting the listing also makes the kernel discard the root's attributes that are on their
  // way. Were those the first, it would take the mode for 000 and refuse the caller.
  notifier_.submit<void>(
      [&kernel = kernel_, moved, has_listing = shared_.has_listed_root.load()] {
        if (has_listing) {
          kernel.forget_root_listing();
        }
        for (const std::string& name : moved) {
          kernel.forget_top_entry(name);
        }
        return Result<void>();
      },
      [](const Result<void>&) {});
}

Result<FileSystem::SharedDataset> FileSystem::dataset_of(uint64_t inode) {
  const uint32_t slot = Inode::from(inode).slot;
  auto open = datasets_.find(slot);
  if (open == datasets_.end()) {
    TRY(top_.check_known());
    const wire::VersionInfoData* version = top_.find(shared_.version_in(slot));
    if (version == nullptr) {
      return fail(Errc::stale, "the version has been removed");
    }
    shared_.has_shown_xattrs = shared_.has_shown_xattrs || version->has_xattrs;
    if (version->has_xattrs && shared_.has_ended_xattrs) {
      log::warning(
          "{} has ACLs or attributes, which only a new mount can show. Here its modes let in "
          "nobody whom an ACL shuts out",
          label_of(*version));
    }
    const auto dataset = std::make_shared<OpenVersion>(OpenVersion{
        .index = std::make_shared<Index>(cluster_.meta(), segments_, *version),
        .first_inode = Inode{.slot = slot}.number(),
        .fits_memory = fits_memory(*version, page_cache_room()),
        .pass = std::make_shared<PassReporter>(cluster_.meta(), shared_.client, version->id)});
    open = datasets_.emplace(slot, dataset).first;
  }
  use_.touch(open->second->index->version().id);
  return open->second;
}

// Calls done with what ask(view, the inode's node) returns.
template <class T, class Ask>
void FileSystem::query(uint64_t inode, Ask ask, Callback<T> done) {
  const auto dataset = dataset_of(inode);
  if (!dataset) {
    done(dataset.error());
    return;
  }
  const auto& index = (*dataset)->index;
  index->query([position = Inode::from(inode).position, ask = std::move(ask)](
                   IndexView& view) -> Result<T> { return ask(view, TRY(view.at(position))); },
               deadline(),
               [index, done = std::move(done)](Result<T> outcome) {
                 if (!outcome && outcome.error().code != Errc::stale) {
                   log::error("cannot read the index of {}: {}", label_of(index->version()),
                              outcome.error().message);
                 }
                 done(std::move(outcome));
               });
}

FileSystem::Found FileSystem::root() const {
  Found found{.attributes_last = kTopEntryTime};
  struct stat& status = found.attributes;
  status.st_ino = kRootInode;
  status.st_mode = S_IFDIR | 0755;
  status.st_nlink = 1;  // Tells tools not to count its subdirectories by its links.
  status.st_uid = geteuid();
  status.st_gid = getegid();
  set_size_and_times(status, kPageBytes, top_.changed());
  return found;
}

// It seldom waits: the kernel holds the root's lock meanwhile, so other datasets may wait too.
void FileSystem::lookup_top(const std::string& name, pid_t caller, const Callback<Found>& done) {
  const wire::VersionInfoData* version = top_.find(name);
  if (version == nullptr || version->name != name || !options_.only.empty()) {
    done(top_entry(name, version));
    return;
  }
  keeper_.choose(caller, name, [=, this](const VersionKeeper::Choice& choice) {
    Result<Found> found = top_entry(name, top_.find(choice.version));
    if (found) {
      found->name_lasts = choice.name_lasts;
    }
    done(found);
  });
}

Result<FileSystem::Found> FileSystem::top_entry(const std::string& name,
                                                const wire::VersionInfoData* version) {
  TRY(top_.check_known());
  if (version == nullptr) {
    return Found();
  }
  const Inode inode{.slot = TRY(shared_.slot_of(version->id)), .by_number = name != version->name};
  return dataset_root(inode.number());
}

// Its attributes never change, but asking again shows that a job in that directory still uses it.
Result<FileSystem::Found> FileSystem::dataset_root(uint64_t inode) {
  const SharedDataset dataset = TRY(dataset_of(inode));
  const wire::RootAttributes root = dataset->index->version().root;
  const bool lacks_acl = shared_.has_ended_xattrs && dataset->index->version().has_xattrs;
  Found found{.name_lasts = kTopEntryTime, .attributes_last = kTopEntryTime};
  struct stat& status = found.attributes;
  status.st_ino = inode;
  status.st_mode =
      S_IFDIR | ((lacks_acl ? dataset->index->version().safe_root_mode : root.mode()) & 07777U);
  status.st_nlink = root.links();
  status.st_uid = root.uid();
  status.st_gid = root.gid();
  set_size_and_times(status, kPageBytes, {.tv_sec = root.mtime_s(), .tv_nsec = root.mtime_ns()});
  return found;
}

void FileSystem::lookup(uint64_t parent, std::string name, pid_t caller, Callback<Found> done) {
  ++shared_.fuse_lookups;
  if (parent == kRootInode) {
    lookup_top(name, caller, done);
    return;
  }
  query<Found>(
      parent,
      [this, parent, name = std::move(name)](IndexView& view,
                                             const Node& directory) -> Result<Found> {
        const auto child = TRY(view.child(directory, name));
        return child ? found_of(*child, Inode::from(parent), shared_)
                     : Found{.name_lasts = kForever};
      },
      std::move(done));
}

void FileSystem::attributes(uint64_t inode, Callback<Found> done) {
  if (inode == kRootInode) {
    done(root());
    return;
  }
  if (Inode::from(inode).position == 0) {
    done(dataset_root(inode));
    return;
  }
  query<Found>(
      inode,
      [this, inode](IndexView&, const Node& node) {
        return found_of(node, Inode::from(inode), shared_);
      },
      std::move(done));
}

void FileSystem::read_link(uint64_t inode, Callback<std::string> done) {
  query<std::string>(
      inode,
      [](IndexView&, const Node& node) -> Result<std::string> {
        if (!is_link(node.entry())) {
          return fail(Errc::invalid, "it is not a symbolic link");
        }
        return std::string(node.link_target());
      },
      std::move(done));
}

// With no attributes, so that listing the root neither fetches an index nor uses a version.
Result<void> FileSystem::list_root(uint64_t offset, const ListSink& sink) const {
  TRY(top_.check_known());
  shared_.has_listed_root = true;
  bool has_room = list_dots(kRootInode, kRootInode, offset, sink);
  for (uint64_t i = minus_or_zero(offset, kDotEntries); has_room && i < top_.listed().size(); ++i) {
    const wire::VersionInfoData& version = *top_.listed()[i];
    const Inode inode{.slot = TRY(shared_.slot_of(version.id))};
    has_room = sink(bare_directory(version.name, inode.number(), kDotEntries + i + 1));
  }
  return {};
}

void FileSystem::list(uint64_t inode, uint64_t offset, ListSink sink, Callback<void> done) {
  if (inode == kRootInode) {
    done(list_root(offset, sink));
    return;
  }
  query<void>(
      inode,
      [this, inode, offset,
       prefetch_by = options_.prefetch ? std::optional(deadline()) : std::nullopt,
       sink = std::move(sink)](IndexView& view, const Node& directory) {
        return list_children(view, directory, Inode::from(inode), offset, prefetch_by, sink,
                             shared_);
      },
      std::move(done));
}

void FileSystem::read(uint64_t inode, uint64_t offset, uint64_t length, bool direct,
                      const Callback<std::vector<Buffer>>& done) {
  ++shared_.fuse_reads;
  if (const FailedRead* failed = failed_reads_.use(inode);
      failed != nullptr && failed->error.code == Errc::timed_out && Clock::now() < failed->until) {
    done(failed->error);
    return;
  }
  const auto on_file = [=, this, until = deadline()](const Result<Node>& file) {
    const auto dataset = file ? dataset_of(inode) : file.error();
    if (!dataset) {
      remember_failure(inode, dataset.error());
      done(dataset.error());
      return;
    }
    const uint64_t wanted = std::min(length, minus_or_zero(file->entry().size(), offset));
    if (wanted == 0) {
      done(std::vector<Buffer>());
      return;
    }
    shared_.bytes_requested += wanted;
    planner_.read(*dataset, {*file, offset, wanted, direct, until},
                  [=, this, open = *dataset](Result<std::vector<Buffer>> parts) {
                    if (parts) {
                      done(std::move(parts));
                      return;
                    }
                    open->index->explain(parts.error(), until, [=, this](const Error& why) {
                      report_failed_read(inode, open, *file, why);
                      done(why);
                    });
                  });
  };
  query<Node>(
      inode, [](IndexView& view, const Node& file) { return view.first_link(file); }, on_file);
}

void FileSystem::path_of(uint64_t inode, Callback<std::string> done) {
  const auto dataset = dataset_of(inode);
  query<std::string>(
      inode,
      [top = dataset ? label_of((*dataset)->index->version()) : ""](
          IndexView& view, const Node& file) -> Result<std::string> {
        return top + "/" + TRY(view.path_of(file));
      },
      std::move(done));
}

void FileSystem::report_failed_read(uint64_t inode, const SharedDataset& dataset, const Node& file,
                                    const Error& error) {
  const FailedRead* failed = failed_reads_.use(inode);
  const bool is_repeat = failed != nullptr && Clock::now() < failed->until;
  if (is_repeat || error.code == Errc::stale) {
    return;
  }
  remember_failure(inode, error);
  const auto& index = dataset->index;
  index->query([file](IndexView& view) { return view.path_of(file); },
               Clock::now() + kCommandPatience,
               [index, file, error](const Result<std::string>& path) {
                 log::error("cannot read {}: {}",
                            quote(fmt::format("{}/{}", label_of(index->version()),
                                              path ? *path : ".../" + std::string(file.name()))),
                            error.message);
               });
}

void FileSystem::remember_failure(uint64_t inode, const Error& error) {
  failed_reads_.put(inode, {error, Clock::now() + kFailedReadTime});
  if (failed_reads_.size() > kRememberedFailures) {
    failed_reads_.erase_oldest();
  }
}

struct statvfs FileSystem::usage() const {
  struct statvfs usage{};
  usage.f_bsize = usage.f_frsize = kPageBytes;
  usage.f_namemax = kMaxNameBytes;
  for (const wire::StoreInfoData& store : cluster_.catalog().stores) {
    const uint64_t free_bytes =
        store.up ? minus_or_zero(store.capacity_bytes, store.used_bytes) : 0;
    usage.f_blocks += (store.used_bytes + free_bytes) / kPageBytes;
    usage.f_bfree += free_bytes / kPageBytes;
  }
  usage.f_bavail = usage.f_bfree;
  usage.f_favail = usage.f_ffree = usage.f_bfree;  // Entries are not what runs out.
  usage.f_files = top_.entry_count() + usage.f_ffree;
  return usage;
}

void FileSystem::update_counters() {
  const Counts now{
      cluster_.stores().counts(),       reader_.bytes_pushed() + planner_.bytes_pushed(),
      cache_ ? cache_->hit_bytes() : 0, cache_ ? cache_->unkept_bytes() : 0,
      segments_.added_bytes(),          planner_.bytes_fetched()};
  const Counts before = std::exchange(tallied_, now);
  shared_.bytes_fetched += now.fetched.bytes - before.fetched.bytes;
  shared_.rdma_bytes_fetched += now.fetched.rdma_bytes - before.fetched.rdma_bytes;
  shared_.hedged_reads += now.fetched.hedges - before.fetched.hedges;
  shared_.failed_over_reads += now.fetched.failovers - before.fetched.failovers;
  shared_.bytes_pushed += now.pushed - before.pushed;
  shared_.cache_hit_bytes += now.cache_hits - before.cache_hits;
  shared_.cache_unkept_bytes += now.unkept - before.unkept;
  shared_.cache_writing_bytes = cache_ ? cache_->writing_bytes() : 0;
  shared_.index_bytes_fetched += now.index - before.index;
  shared_.plan_bytes_fetched += now.planned - before.planned;
  shared_.plans = planner_.plan_count();
}

void FileSystem::leave() {
  use_.release();
  Timer limit(cluster_.loop());
  limit.start(kLastWritesTime, [] {});
  cluster_.loop().run_until(
      [&] { return !cache_ || cache_->writing_bytes() == 0 || !limit.running(); });
}

}  // namespace stokefs
