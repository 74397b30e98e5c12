#include "client/index.h"

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kExplanationPatience = 1s;
constexpr size_t kBytesPerHint = 112;  // With the allocator's share.

Error inconsistent() {
  return fail(Errc::damaged, "the index contradicts itself");
}

}  // namespace

std::vector<BlobRange> PlacedSegment::ranges(uint64_t stream_begin, uint64_t stream_end) const {
  std::vector<BlobRange> found;
  for (const BlobPiece& piece : segment.locate(stream_begin, stream_end)) {
    found.push_back({.holders = holders[piece.blob],
                     .blob = segment.blob(piece.blob),
                     .offset = piece.offset,
                     .length = piece.length});
  }
  return found;
}

SharedSegment SegmentCache::find(const Id& version, uint32_t number) {
  const auto entry = entries_.find({version, number});
  return entry ? *entry->segment : nullptr;
}

void SegmentCache::load(const Id& version, uint32_t number, const Fetch& fetch,
                        Callback<SharedSegment> done) {
  const auto known = entries_.find({version, number});
  if (known && *known->segment) {
    done(known->segment);
    return;
  }
  const auto entry = known ? known : std::make_shared<Entry>(std::pair(version, number));
  entry->wait([joined = entry.get(), done = std::move(done)] { done(joined->segment); });
  if (!known) {
    entries_.add(entry, 0);
    fetch(lifetime_.guard(
        [this, entry](Result<SharedSegment> segment) { finish(*entry, std::move(segment)); }));
  }
}

void SegmentCache::lend(uint64_t bytes) {
  lent_.resize(bytes);
  entries_.make_room(0, 0s);
}

// The newest segment stays even if it is larger than the budget.
void SegmentCache::finish(Entry& entry, Result<SharedSegment> segment) {
  entry.segment = std::move(segment);
  if (entry.segment && *entry.segment) {
    const PlacedSegment& placed = **entry.segment;
    added_bytes_ += placed.segment.size_bytes();
    entry.charge.resize(round_up(placed.segment.size_bytes(), kPageBytes) +
                        (placed.holders.size() * kBytesPerHint));
    entries_.make_room(0, 0s);
    entries_.unpin(entry);
  } else {
    entries_.erase(entry);
  }
  entry.wake();
}

Result<Node> IndexView::at(uint32_t position) {
  const std::vector<uint32_t>& starts = index_->manifest_.starts;
  if (starts.empty()) {
    missing_ = Index::kManifest;
    return Error(Errc::not_loaded);
  }
  if (position >= index_->manifest_.entries) {
    return inconsistent();
  }
  const auto number =
      static_cast<uint32_t>(std::ranges::upper_bound(starts, position) - starts.begin() - 1);
  if (const auto pinned = std::ranges::find(pinned_, number, &PlacedSegment::number);
      pinned != pinned_.end()) {
    return Node{*pinned, position};
  }
  if (SharedSegment cached = index_->cache_.find(index_->version_.id, number)) {
    return Node{std::move(cached), position};
  }
  missing_ = number;
  return Error(Errc::not_loaded);
}

Result<SharedSegment> IndexView::segment(uint32_t number) {
  const std::vector<uint32_t>& starts = index_->manifest_.starts;
  if (!starts.empty() && number >= starts.size()) {
    return fail(Errc::invalid, "the index has no segment {}", number);
  }
  return TRY(at(starts.empty() ? 0 : starts[number])).home;
}

template <class Predicate>
Result<std::optional<Node>> IndexView::partition_point(const Node& directory,
                                                       const Predicate& is_before) {
  uint32_t low = first_child(directory.entry());
  uint32_t high = low + child_count(directory.entry());
  std::optional<Node> found;
  while (low < high) {
    Node middle = TRY(at(low + ((high - low) / 2)));
    if (is_before(middle)) {
      low = middle.position + 1;
    } else {
      high = middle.position;
      found = std::move(middle);
    }
  }
  return found;
}

Result<std::optional<Node>> IndexView::child(const Node& directory, std::string_view name) {
  if (!is_directory(directory.entry())) {
    return {std::nullopt};
  }
  for (const bool as_directory : {false, true}) {
    auto found = TRY(partition_point(directory, [&](const Node& node) {
      return std::is_lt(
          compare_siblings(node.name(), is_directory(node.entry()), name, as_directory));
    }));
    if (found && found->name() == name) {
      return found;
    }
  }
  return {std::nullopt};
}

Result<Node> IndexView::resolve(std::string_view path) {
  Node node = TRY(at(0));
  for (const std::string_view name : split(path, '/')) {
    if (name == ".") {
      continue;
    }
    auto next = TRY(child(node, name));
    if (!next && is_link(node.entry())) {
      return fail(Errc::not_found, "{} leads through a symbolic link.\nName the link's target, {}.",
                  quote(path), quote(node.link_target()));
    }
    if (!next) {
      return fail(Errc::not_found, "it has no {}", quote(path));
    }
    node = std::move(*next);
  }
  return node;
}

Result<Node> IndexView::first_link(const Node& file) {
  Node first = TRY(at(file.entry().inode()));
  if (!is_file(first.entry()) || first.entry().inode() != first.position ||
      first.entry().size() != file.entry().size()) {
    return inconsistent();
  }
  return first;
}

Result<Node> IndexView::file_at(uint32_t rank, std::string* path) {
  Node node = TRY(at(0));
  while (is_directory(node.entry())) {
    auto next = TRY(partition_point(node, [&](const Node& each) {
      return uint64_t{each.entry().rank()} + each.entry().files() <= rank;
    }));
    if (!next) {
      return inconsistent();
    }
    node = std::move(*next);
    if (path != nullptr) {
      path->append(path->empty() ? "" : "/").append(node.name());
    }
  }
  return is_file(node.entry()) && node.entry().rank() == rank ? Result(node) : inconsistent();
}

Result<std::string> IndexView::path_of(const Node& file) {
  std::string path;
  TRY(file_at(file.entry().rank(), &path));
  return path;
}

// The runs of children follow one another depth first, so it lies below the last subdirectory whose
// run begins no later. Its rank narrows down where to look for that.
Result<uint32_t> IndexView::parent_of(const Node& node) {
  if (is_directory(node.entry())) {
    return node.entry().inode();
  }
  const uint32_t rank = node.entry().rank();
  Node directory = TRY(at(0));
  for (;;) {
    const uint32_t end = first_child(directory.entry()) + child_count(directory.entry());
    if (node.position < end) {
      return directory.position;
    }
    const auto first = TRY(partition_point(directory, [&](const Node& each) {
      return uint64_t{each.entry().rank()} + each.entry().files() < rank;
    }));
    std::optional<Node> below;
    for (uint32_t position = first ? first->position : end; position < end; ++position) {
      Node each = TRY(at(position));
      if (each.entry().rank() > rank) {
        break;
      }
      if (is_directory(each.entry()) && first_child(each.entry()) <= node.position) {
        below = std::move(each);
      }
    }
    if (!below) {
      return inconsistent();
    }
    directory = std::move(*below);
  }
}

void IndexView::expect_next(const Node& node, Deadline deadline) {
  index_->load_next(*node.home, deadline);
}

void Index::load(uint32_t number, Deadline deadline, Callback<SharedSegment> done) {
  cache_.load(version_.id, number, std::bind_front(&Index::fetch, this, number, deadline),
              std::move(done));
}

void Index::fetch(uint32_t number, Deadline deadline, Callback<SharedSegment> done) {
  if (number == kManifest) {
    meta_.call(meta_rpc::kGetManifest, {.version = version_.id}, deadline,
               [self = shared_from_this(), done = std::move(done)](auto reply) {
                 done(self->take_manifest(std::move(reply)));
               });
  } else if (nearer_) {
    const auto self = shared_from_this();
    nearer_(version_.id, number, deadline, std::bind_front(&Index::take_segment, self, number),
            [self, number, deadline, done = std::move(done)](const Result<SharedSegment>& segment) {
              if (segment) {
                done(segment);
              } else {
                self->fetch_from_service(number, deadline, done);
              }
            });
  } else {
    fetch_from_service(number, deadline, std::move(done));
  }
}

void Index::fetch_from_service(uint32_t number, Deadline deadline, Callback<SharedSegment> done) {
  meta_.call(meta_rpc::kGetSegment,
             {.version = version_.id, .number = number, .wants_signature = nearer_ != nullptr},
             deadline,
             [self = shared_from_this(), number, done = std::move(done)](const auto& reply) {
               done(reply ? self->take_segment(number, *reply) : reply.error());
             });
}

void Index::load_next(const PlacedSegment& segment, Deadline deadline) {
  if (const uint32_t next = segment.number + 1; next < manifest_.starts.size()) {
    load(next, deadline, [](const Result<SharedSegment>&) {});
  }
}

Result<SharedSegment> Index::take_manifest(Result<Reply<wire::ManifestData>> reply) {
  wire::ManifestData manifest = TRY(std::move(reply)).body;
  const std::vector<uint32_t>& starts = manifest.starts;
  if (starts.empty() || starts.front() != 0 || starts.back() >= manifest.entries ||
      std::ranges::adjacent_find(starts, std::greater_equal()) != starts.end()) {
    return inconsistent();
  }
  manifest_ = std::move(manifest);
  return SharedSegment();
}

Result<SharedSegment> Index::take_segment(uint32_t number,
                                          const Reply<wire::PlacementsData>& reply) {
  const auto& placements = reply.body;
  const Buffer& bytes = reply.payload;
  PlacedSegment placed{.segment = TRY(Segment::open(bytes, version_.id, number)),
                       .number = number,
                       .signature = placements.signature};
  const std::vector<uint32_t>& starts = manifest_.starts;
  const uint32_t end = number + 1 < starts.size() ? starts[number + 1] : manifest_.entries;
  if (placed.segment.first() != starts[number] || placed.segment.end() != end ||
      placements.blobs.size() != placed.segment.blob_count()) {
    return inconsistent();
  }
  for (const wire::PlacementData& placement : placements.blobs) {
    placed.holders.push_back(holders_of(placement.stores));
  }
  return std::make_shared<const PlacedSegment>(std::move(placed));
}

void Index::explain(const Error& error, Deadline deadline, std::function<void(Error)> done) {
  if (error.code != Errc::not_found) {
    done(error);
    return;
  }
  meta_.call(meta_rpc::kGetManifest, {.version = version_.id},
             std::min(deadline, Clock::now() + kExplanationPatience),
             [error, done = std::move(done)](const auto& reply) {
               const bool removed = !reply && reply.error().code == Errc::stale;
               done(removed ? reply.error() : Error{Errc::damaged, error.message});
             });
}

}  // namespace stokefs
