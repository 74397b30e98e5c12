// A version's index as a client sees it: segments are fetched when a query needs them, and kept
// within a budget. Belongs to one event loop; a Node may be read from any thread.
#pragma once

#include <memory>
#include <optional>

#include "core/loading_cache.h"
#include "meta/protocol/meta_client.h"
#include "meta/protocol/segment.h"
#include "store/client/store_client.h"

namespace stokefs {

struct PlacedSegment {
  Segment segment;
  uint32_t number = 0;
  std::vector<Holders> holders;  // Of each of its blobs.
  std::string signature;         // If its peers need one.

  [[nodiscard]] std::vector<BlobRange> ranges(uint64_t stream_begin, uint64_t stream_end) const;

  // Whether the pool seems to lack that byte of the stream, so that its neighbours come no cheaper.
  [[nodiscard]] bool is_at_source(uint64_t stream_offset) const {
    return ranges(stream_offset, stream_offset + 1).front().is_at_source();
  }
};

using SharedSegment = std::shared_ptr<const PlacedSegment>;

// An entry, which keeps its segment in memory.
struct Node {
  SharedSegment home;
  uint32_t position = 0;

  [[nodiscard]] const wire::Entry& entry() const { return home->segment.at(position); }
  [[nodiscard]] std::string_view name() const { return home->segment.name(entry()); }
  [[nodiscard]] std::string_view link_target() const { return home->segment.link_target(entry()); }
  [[nodiscard]] const wire::Owner& owner() const { return home->segment.owner(entry()); }
  [[nodiscard]] std::string_view xattrs() const { return home->segment.xattrs(entry()); }
};

// Somewhere to try for a segment before the metadata service. `accept` checks what has come.
using AcceptSegment = std::function<Result<SharedSegment>(const Reply<wire::PlacementsData>&)>;
using SegmentSource = std::function<void(const Id& version, uint32_t number, Deadline,
                                         AcceptSegment accept, Callback<SharedSegment>)>;

// The most recently used segments of any number of versions.
class SegmentCache {
 public:
  using Fetch = std::function<void(Callback<SharedSegment>)>;

  explicit SegmentCache(uint64_t budget_bytes) : entries_(budget_bytes) {}

  // Null if it is absent, or has yet to arrive.
  SharedSegment find(const Id& version, uint32_t number);

  // Calls `fetch`, unless the segment is here or on its way. A null segment is not kept.
  void load(const Id& version, uint32_t number, const Fetch& fetch, Callback<SharedSegment> done);

  // Leaves so much of its budget to another use, until the next call.
  void lend(uint64_t bytes);

  // Of all the segments that it has ever fetched.
  [[nodiscard]] uint64_t added_bytes() const { return added_bytes_; }

 private:
  struct Entry : CacheEntry<std::pair<Id, uint32_t>> {
    using CacheEntry::CacheEntry;

    Result<SharedSegment> segment = SharedSegment();
  };

  void finish(Entry& entry, Result<SharedSegment> segment);

  LoadingCache<Entry> entries_;
  ByteBudget::Charge lent_ = entries_.budget().charge(0);
  uint64_t added_bytes_ = 0;
  Lifetime lifetime_;
};

class Index;

// What a query may ask. Any of it can fail with Errc::not_loaded; the query passes that on, and is
// run again once the segment is there.
class IndexView {
 public:
  Result<Node> at(uint32_t position);
  Result<SharedSegment> segment(uint32_t number);
  Result<std::optional<Node>> child(const Node& directory, std::string_view name);

  // Follows no symbolic link.
  Result<Node> resolve(std::string_view path);

  // The first hard link of a file, which has its data.
  Result<Node> first_link(const Node& file);

  // The regular file that so many others come before, in byte order of path.
  Result<Node> file_at(uint32_t rank, std::string* path = nullptr);

  // A regular file's path from the dataset's root.
  Result<std::string> path_of(const Node& file);

  // The position of the directory that has it. It is not the root.
  Result<uint32_t> parent_of(const Node& node);

  // Starts to fetch the segment after the node's, for queries that are to come.
  void expect_next(const Node& node, Deadline deadline);

 private:
  friend class Index;
  explicit IndexView(Index& index) : index_(&index) {}

  // The first child for which `is_before` is false, if there is one.
  template <class Predicate>
  Result<std::optional<Node>> partition_point(const Node& directory, const Predicate& is_before);

  Index* index_;
  std::vector<SharedSegment> pinned_;  // Fetched for this query, whatever the cache evicts.
  uint32_t missing_ = 0;
};

class Index : public std::enable_shared_from_this<Index> {
 public:
  // Must be owned by a shared_ptr.
  Index(MetaClient& meta, SegmentCache& cache, wire::VersionInfoData version,
        SegmentSource nearer = nullptr)
      : meta_(meta), cache_(cache), version_(std::move(version)), nearer_(std::move(nearer)) {}

  [[nodiscard]] const wire::VersionInfoData& version() const { return version_; }

  // Calls done with what `ask(IndexView&)` returns: at once, if it needs nothing fetched.
  template <class Ask, class Done>
  void query(Ask ask, Deadline deadline, Done done) {
    attempt(IndexView(*this), std::move(ask), deadline, std::move(done));
  }

  // Explains a failed read: a blob is missing because its version was removed, or it is lost.
  void explain(const Error& error, Deadline deadline, std::function<void(Error)> done);

 private:
  friend class IndexView;
  static constexpr uint32_t kManifest = UINT32_MAX;  // Loaded like a segment of this number.

  template <class Ask, class Done>
  void attempt(IndexView view, Ask ask, Deadline deadline, Done done) {
    auto outcome = ask(view);
    if (outcome || outcome.error().code != Errc::not_loaded) {
      done(std::move(outcome));
      return;
    }
    load(view.missing_, deadline,
         [self = shared_from_this(), view, ask, deadline,
          done](const Result<SharedSegment>& loaded) mutable {
           if (loaded && *loaded) {
             view.pinned_.push_back(*loaded);
           }
           // A fetch that this query joined may have had an earlier deadline.
           if (loaded || (loaded.error().code == Errc::timed_out && Clock::now() < deadline)) {
             self->attempt(std::move(view), std::move(ask), deadline, std::move(done));
           } else {
             done(decltype(outcome)(loaded.error()));
           }
         });
  }

  void load(uint32_t number, Deadline deadline, Callback<SharedSegment> done);
  void load_next(const PlacedSegment& segment, Deadline deadline);
  void fetch(uint32_t number, Deadline deadline, Callback<SharedSegment> done);
  void fetch_from_service(uint32_t number, Deadline deadline, Callback<SharedSegment> done);
  Result<SharedSegment> take_manifest(Result<Reply<wire::ManifestData>> reply);
  Result<SharedSegment> take_segment(uint32_t number, const Reply<wire::PlacementsData>& reply);

  MetaClient& meta_;
  SegmentCache& cache_;
  wire::VersionInfoData version_;
  SegmentSource nearer_;
  wire::ManifestData manifest_;  // No starts until it is loaded.
};

}  // namespace stokefs
