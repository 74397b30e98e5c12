#include "tests/simulation/dataset_mount.h"

#include <algorithm>
#include <set>

#include "client/peer/source_chain.h"
#include "client/read/file_reader.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/swarm.h"

namespace stokefs::simulation {
namespace {

constexpr uint64_t kInodesPerVersion = 1ULL << 32U;

class DatasetMount {
 public:
  explicit DatasetMount(const World& world)
      : world_(world),
        cluster_(must(Cluster::connect(world.dataset_reader, kLongPatience), "mount the dataset")),
        timeout_(one_in(3) ? any_time(2s, 10s) : kLongPatience),
        segments_(any_size(1, 1 * kMiB)),
        sources_(*cluster_, {any_disk_cache(), any_size(64 * kKiB, 8 * kMiB), any_peers()}),
        reader_(cluster_->loop(), sources_.source(),
                one_in(10) ? 0 : any_size(128 * kKiB, 8 * kMiB),
                std::bind_front(&DatasetMount::push, this)) {
    note("mounts the dataset with {} bytes of memory{}", reader_.cache().budget().limit_bytes(),
         disk_cache_ != nullptr ? " and a disk cache" : "");
    cluster_->watcher().watch([this] { on_catalog(); });
  }

  void run() {
    for (bool is_last = false; !is_last;) {
      cluster_->loop().run_for(any_time(100ms, 4s));
      is_last = world_.is_ending;
      if (Version* version = open_any_version()) {
        read_epoch(*version);
      }
    }
    if (const peer::Peers* peers = sources_.peers()) {
      count_sharing(peers->counts(), "a dataset");
    }
    // What is charged and never given back would in the end stop all prefetching.
    while (reader_.cache().loading_bytes() > 0 || reader_.is_pushing() ||
           (disk_cache_ != nullptr && disk_cache_->writing_bytes() > 0)) {
      cluster_->loop().run_for(100ms);
    }
    cluster_->loop().run_for(2 * ReadCache::Options().least_idle);
    if (!reader_.cache().make_room(reader_.cache().budget().limit_bytes())) {
      violation("wrong mount: its idle cache cannot free its memory");
    }
  }

 private:
  // A Node of the simulation is a program, and one of the index is an entry.
  using Node = stokefs::Node;

  struct Version {
    OpenVersion open;
    size_t tree = 0;                        // Its place among the model's trees.
    std::map<uint32_t, std::string> paths;  // Of its files, by position.

    [[nodiscard]] uint64_t number() const { return open.index->version().number; }
  };

  struct Read {
    uint32_t position = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  // It has one read under way at a time.
  struct Program {
    explicit Program(EventLoop& loop) : pause(loop) {}

    std::deque<Read> reads;
    bool is_direct = one_in(8);
    Timer pause;
  };

  static std::optional<CacheOptions> any_disk_cache() {
    const Disk* disk = this_disk();
    if (disk == nullptr) {
      return std::nullopt;
    }
    must(CacheDirectory::prepare(disk->root()), "prepare the disk cache");
    return CacheOptions{disk->root(), any_size(256 * kKiB, 32 * kMiB),
                        CacheDirectory::identify(disk->root())};
  }

  std::optional<peer::Options> any_peers() {
    if (!world_.has_peers) {
      return std::nullopt;
    }
    return peer::Options{world_.dataset_reader.credential, timeout_, any_size(1 * kMiB, 64 * kMiB),
                         std::bind_front(&SegmentCache::lend, &segments_)};
  }

  void on_catalog() {
    reader_.set_breadth(cluster_->stores().breadth());
    for (auto& [number, version] : versions_) {
      version.open.policy.forget_old(Clock::now());
      if (disk_cache_ != nullptr && is_being_removed(version)) {
        disk_cache_->release(version.open.index->version().id);
      }
    }
  }

  [[nodiscard]] bool is_being_removed(const Version& version) const {
    return version.number() < world_.model.dataset.removing_below;
  }

  [[nodiscard]] const FileTree& tree_of(const Version& version) const {
    return world_.model.dataset.attempted[version.tree];
  }

  [[nodiscard]] std::string_view content_of(const Version& version, uint32_t position) const {
    return tree_of(version).at(version.paths.at(position));
  }

  // Null if there is none, or if it could not be opened.
  Version* open_any_version() {
    const std::map<uint64_t, size_t>& published = world_.model.dataset.published;
    std::vector<wire::VersionInfoData> listed = cluster_->catalog().versions;
    std::erase_if(listed, [&](const auto& each) {
      return each.name != kDatasetName || !published.contains(each.number);
    });
    if (listed.empty()) {
      return nullptr;
    }
    const wire::VersionInfoData& info =
        world_.has_peers && !one_in(4) ? listed.back() : any_of(listed);
    Version& version = versions_[info.number];
    if (!version.open.index) {
      version.tree = published.at(info.number);
      version.open = {.index = sources_.open(segments_, info),
                      .first_inode = info.number * kInodesPerVersion,
                      .fits_memory = !one_in(4),
                      .pass = std::make_shared<PassReporter>(cluster_->meta(), id_, info.id)};
    }
    const Duration began = now();
    if (const Result<void> found = find_files(version); !found) {
      bear_failure(version, began, found.error());
      return nullptr;
    }
    return &version;
  }

  Result<void> find_files(Version& version) {
    // The model's trees may move while this waits.
    std::vector<std::pair<std::string, uint64_t>> sizes;
    for (const auto& [path, content] : tree_of(version)) {
      sizes.emplace_back(path, content.size());
    }
    if (version.paths.size() == sizes.size()) {
      return {};
    }
    for (const auto& each : sizes) {
      const Node file = TRY(cluster_->loop().await<Node>([&](auto done) {
        version.open.index->query([&](IndexView& view) { return view.resolve(each.first); },
                                  Clock::now() + timeout_, done);
      }));
      if (file.entry().size() != each.second) {
        violation("wrong mount: {} has {} bytes", each.first, file.entry().size());
      }
      version.paths[file.position] = each.first;
    }
    return {};
  }

  void bear_failure(const Version& version, Duration began, const Error& error) const {
    if (!is_being_removed(version) &&
        !(error.code == Errc::timed_out && world_.faults.has_held_since(began))) {
      violation("a mount's read of version {} has failed: {}", version.number(), error.message);
    }
    count("reads of a dataset's mount that failed");
  }

  // Most files are read from front to back. Of the others, only some pieces are.
  static void plan_file(Program& program, uint32_t position, uint64_t size) {
    if (size > 0 && one_in(8)) {
      for (uint64_t left = any_between(1, 4); left > 0; --left) {
        const uint64_t offset = one_in(4) ? 0 : any_below(size);
        program.reads.push_back({position, offset, any_size(1, size - offset)});
      }
      return;
    }
    const uint64_t piece_bytes = one_in(2) ? 128 * kKiB : any_size(32 * kKiB, 1 * kMiB);
    for (uint64_t offset = 0; offset < size; offset += piece_bytes) {
      program.reads.push_back({position, offset, std::min(piece_bytes, size - offset)});
    }
  }

  // The programs divide the files among them, in order or shuffled. Some files go to two.
  void read_epoch(Version& version) {
    std::vector<uint32_t> order;
    order.reserve(version.paths.size());
    for (const auto& [position, path] : version.paths) {
      order.push_back(position);
    }
    for (size_t left = one_in(2) ? order.size() : 0; left > 1; --left) {
      std::swap(order[left - 1], order[any_below(left)]);
    }
    std::deque<Program> programs;
    for (uint64_t left = any_between(1, 4); left > 0; --left) {
      programs.emplace_back(cluster_->loop());
    }
    for (const uint32_t position : order) {
      for (int left = one_in(8) ? 2 : 1; left > 0; --left) {
        plan_file(any_of(programs), position, content_of(version, position).size());
      }
    }
    note("reads version {} with {} programs", version.number(), programs.size());
    page_cache_.clear();
    const uint64_t hit_bytes = disk_cache_ != nullptr ? disk_cache_->hit_bytes() : 0;
    for (Program& program : programs) {
      go_on(version, program);
    }
    cluster_->loop().run_until([&] {
      return std::ranges::all_of(programs, [](const Program& each) { return each.reads.empty(); });
    });
    count("epochs of a dataset's mount");
    if (disk_cache_ != nullptr && disk_cache_->hit_bytes() > hit_bytes) {
      count("epochs with hits in the disk cache");
    }
  }

  void go_on(Version& version, Program& program) {
    while (!program.reads.empty() && !program.is_direct &&
           page_cache_.contains(version.open.first_inode + program.reads.front().position)) {
      program.reads.pop_front();
    }
    if (!program.reads.empty()) {
      program.pause.start(any_time(10us, one_in(100) ? 3s : 5ms),
                          [this, &version, &program] { read_next(version, program); });
    }
  }

  // The epoch waits for every read, so these callbacks outlive nothing.
  void read_next(Version& version, Program& program) {
    const Read read = program.reads.front();
    const Deadline deadline = Clock::now() + timeout_;
    const auto done = [this, &version, &program, read,
                       began = now()](const Result<std::vector<Buffer>>& parts) {
      if (parts) {
        check_read(version, read, *parts);
        program.reads.pop_front();
        go_on(version, program);
      } else {
        bear_failure(version, began, parts.error());
        program.reads.clear();
      }
    };
    version.open.index->query(
        [read](IndexView& view) { return view.at(read.position); }, deadline,
        [this, &version, &program, read, deadline, done](const Result<Node>& file) {
          if (!file) {
            done(file.error());
            return;
          }
          const uint64_t loading_bytes = reader_.cache().loading_bytes();
          reader_.read(version.open, {*file, read.offset, read.length, program.is_direct, deadline},
                       done);
          if (reader_.cache().loading_bytes() > loading_bytes) {
            count(file->entry().size() > kSmallFileBytes ? "reads that began a read-ahead"
                                                         : "reads that fetched a group");
          }
        });
  }

  void check_read(const Version& version, const Read& read, const std::vector<Buffer>& parts) {
    std::string seen;
    for (const Buffer& part : parts) {
      seen += text_of(part.bytes());
    }
    if (seen != content_of(version, read.position).substr(read.offset, read.length)) {
      violation("wrong mount: {} bytes at {} of {} in version {} are not what was staged",
                read.length, read.offset, version.paths.at(read.position), version.number());
    }
    const ByteBudget& budget = reader_.cache().budget();
    if (budget.used_bytes() > budget.limit_bytes()) {
      violation("wrong mount: it holds {} bytes, which is over its budget", budget.used_bytes());
    }
    count("reads of a dataset's mount that succeeded");
  }

  // Plays the kernel, on one of the reader's other threads.
  bool push(uint64_t inode, Bytes content) {
    sleep_for(any_time(5us, one_in(100) ? 1s : 1ms));
    const Version& version = versions_.at(inode / kInodesPerVersion);
    const auto position = static_cast<uint32_t>(inode % kInodesPerVersion);
    if (!version.paths.contains(position) || text_of(content) != content_of(version, position)) {
      violation("wrong mount: it pushes wrong bytes for entry {} of version {}", position,
                version.number());
    }
    if (one_in(3)) {
      return false;
    }
    count("files pushed to the kernel");
    if (!one_in(8)) {  // The others are evicted before they are read.
      page_cache_.insert(inode);
    }
    return true;
  }

  const World& world_;
  std::unique_ptr<Cluster> cluster_;
  Id id_ = Id::random();
  Duration timeout_;
  SegmentCache segments_;
  std::map<uint64_t, Version> versions_;  // By number.
  std::set<uint64_t> page_cache_;         // The inodes that the kernel has whole.
  peer::SourceChain sources_;
  LocalCache* const disk_cache_ = sources_.cache();
  FileReader reader_;
};

}  // namespace

void read_as_a_mount(const World& world) {
  DatasetMount(world).run();
}

}  // namespace stokefs::simulation
