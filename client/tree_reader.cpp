#include "client/tree_reader.h"

#include <algorithm>
#include <deque>

#include "client/use_reporter.h"

namespace stokefs {
namespace {

constexpr uint64_t kIndexBudgetBytes = 64 * kMiB;
constexpr uint64_t kBatchBytes = 2 * kMiB;
constexpr size_t kPiecesPerBatch = 4096;
constexpr size_t kBatchesInFlight = 8;  // For each store.

// Pieces whose data lies close together in one segment's stream.
struct ReadBatch {
  std::vector<TreePiece> pieces;
  std::vector<uint64_t> starts;  // Of each piece, in the stream.
  SharedSegment home;            // Null while no piece has data.
  uint64_t begin = 0;
  uint64_t end = 0;
  std::optional<Result<Buffer>> data;

  [[nodiscard]] bool can_take(const SharedSegment& segment, uint64_t start, uint64_t length) const {
    return !home || (segment == home && start >= end && start - end <= kBlockBytes &&
                     start + length - begin <= kBatchBytes);
  }
};

class TreeReader {
 public:
  using Visit = std::function<Result<void>(const TreePiece&)>;

  TreeReader(Cluster& cluster, const TreeSource& source, Progress& progress, const Visit& visit)
      : cluster_(cluster),
        timeout_(source.timeout),
        progress_(progress),
        visit_(visit),
        index_(std::make_shared<Index>(cluster.meta(), source_of(cluster.stores()), segments_,
                                       source.version)) {}

  Result<void> walk(std::string_view path) {
    const Node top = TRY(ask([&](IndexView& view) { return view.resolve(path); }));
    total_bytes_ = is_link(top.entry()) ? 0 : top.entry().size();
    TRY(add("", top));
    while (!directories_.empty()) {
      const Directory directory = std::move(directories_.back());
      directories_.pop_back();
      const auto siblings = static_cast<ptrdiff_t>(directories_.size());
      for (uint32_t i = 0; i < directory.count; ++i) {
        const Node child = TRY(ask([&](IndexView& view) { return view.at(directory.first + i); }));
        TRY(add(directory.prefix + std::string(child.name()), child));
      }
      std::reverse(directories_.begin() + siblings, directories_.end());
    }
    TRY(send_batch());
    while (!in_flight_.empty()) {
      TRY(deliver_oldest());
    }
    return {};
  }

 private:
  struct Directory {
    std::string prefix;
    uint32_t first = 0;
    uint32_t count = 0;
  };

  template <class Ask>
  Result<Node> ask(const Ask& question) {
    return cluster_.loop().await<Node>(
        [&](auto done) { index_->query(question, Clock::now() + timeout_, done); });
  }

  Result<void> add(const std::string& path, const Node& node) {
    const wire::Entry& entry = node.entry();
    TreePiece piece{.path = path, .node = node};
    if (is_directory(entry)) {
      directories_.push_back(
          {path.empty() ? "" : path + "/", first_child(entry), child_count(entry)});
    } else if (entry.links() > 1) {
      const auto [first, is_new] = link_paths_.try_emplace(entry.inode(), path);
      piece.same_as = is_new ? "" : first->second;
    }
    if (!is_file(entry) || entry.size() == 0 || !piece.same_as.empty()) {
      return append(piece, nullptr, 0);
    }
    const Node owner = TRY(ask([&](IndexView& view) { return view.first_link(node); }));
    for (; piece.offset < entry.size(); piece.offset += piece.length) {
      piece.length = std::min(kBatchBytes, entry.size() - piece.offset);
      const uint64_t start = owner.entry().data() + piece.offset;
      piece.is_hole = owner.home->segment.is_hole(start, start + piece.length);
      TRY(append(piece, piece.is_hole ? nullptr : owner.home, start));
    }
    return {};
  }

  Result<void> append(const TreePiece& piece, const SharedSegment& home, uint64_t start) {
    if (open_.pieces.size() == kPiecesPerBatch ||
        (home && !open_.can_take(home, start, piece.length))) {
      TRY(send_batch());
    }
    if (home) {
      open_.begin = std::exchange(open_.home, home) ? open_.begin : start;
      open_.end = start + piece.length;
    }
    open_.pieces.push_back(piece);
    open_.starts.push_back(start);
    return {};
  }

  Result<void> send_batch() {
    const auto batch = std::make_shared<ReadBatch>(std::exchange(open_, {}));
    in_flight_.push_back(batch);
    if (batch->home) {
      cluster_.stores().read(batch->home->ranges(batch->begin, batch->end), Lane::bulk,
                             Clock::now() + timeout_,
                             [batch](const Result<Buffer>& data) { batch->data = data; });
    } else {
      batch->data = Buffer();
    }
    return in_flight_.size() < kBatchesInFlight * cluster_.stores().breadth() ? Result<void>()
                                                                              : deliver_oldest();
  }

  Result<void> deliver_oldest() {
    const auto batch = in_flight_.front();
    in_flight_.pop_front();
    cluster_.loop().run_until([&] { return batch->data.has_value(); });
    const Result<Buffer> data = batch->data.value_or(Buffer());
    if (!data && data.error().code == Errc::timed_out) {
      return data.error();
    }
    for (size_t i = 0; i < batch->pieces.size(); ++i) {
      TreePiece& piece = batch->pieces[i];
      if (piece.length > 0 && !piece.is_hole) {
        piece.data = data ? data->slice(batch->starts[i] - batch->begin, piece.length)
                          : read_alone(*batch->home, batch->starts[i], piece.length);
      }
      if (!piece.data && piece.data.error().code != Errc::damaged) {
        return piece.data.error();
      }
      TRY(visit_(piece));
      const bool repeats_file = !piece.same_as.empty() && is_file(piece.node.entry());
      done_bytes_ += repeats_file ? piece.node.entry().size() : piece.length;
    }
    progress_.advanced(done_bytes_, total_bytes_);
    return {};
  }

  // Finds out whether the damage in a batch touches this piece.
  Result<Buffer> read_alone(const PlacedSegment& home, uint64_t start, uint64_t length) {
    const Deadline deadline = Clock::now() + timeout_;
    return cluster_.loop().await<Buffer>([&](auto done) {
      cluster_.stores().read(home.ranges(start, start + length), Lane::demand, deadline,
                             [=, this](const Result<Buffer>& data) {
                               if (data) {
                                 done(data);
                               } else {
                                 index_->explain(data.error(), deadline, done);
                               }
                             });
    });
  }

  Cluster& cluster_;
  Duration timeout_;
  Progress& progress_;
  const Visit& visit_;
  SegmentCache segments_{kIndexBudgetBytes};
  std::shared_ptr<Index> index_;

  std::vector<Directory> directories_;  // Still to be listed, the next one last.
  std::map<uint32_t, std::string> link_paths_;
  ReadBatch open_;
  std::deque<std::shared_ptr<ReadBatch>> in_flight_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

Result<void> read_tree(Cluster& cluster, const TreeSource& source, Progress& progress,
                       const std::function<Result<void>(const TreePiece&)>& visit) {
  TRY(check_transport(cluster.catalog(), TransportChoice::automatic));
  cluster.watcher().watch();
  UseReporter use(cluster.clients(), Id::random());
  use.hold(source.version.id);
  auto outcome = TreeReader(cluster, source, progress, visit).walk(source.path);
  use.release();
  return outcome;
}

}  // namespace stokefs
