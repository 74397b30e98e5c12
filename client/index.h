// A version's index as a client sees it: segments are fetched when a query needs them, and kept
// within a budget. Belongs to one event loop; a Node may be read from any thread.
#pragma once

#include <memory>
#include <optional>

#include "client/segment_cache.h"
#include "meta/protocol/meta_client.h"

namespace stokefs {

// An entry, which keeps its segment in memory.
struct Node {
  SharedSegment home;
  uint32_t position = 0;

  [[nodiscard]] wire::Entry entry() const { return home->segment.at(position); }
  [[nodiscard]] std::string_view name() const { return home->segment.name(entry()); }
  [[nodiscard]] std::string_view link_target() const { return home->segment.link_target(entry()); }
  [[nodiscard]] const wire::Owner& owner() const { return home->segment.owner(entry()); }
  [[nodiscard]] std::string_view xattrs() const { return home->segment.xattrs(entry()); }
};

// As StoreClient::read, for ranges of one version or volume.
using BlobSource = std::function<void(const Id& version, std::vector<BlobRange>, Lane, Deadline,
                                      Callback<Buffer>)>;

inline BlobSource source_of(StoreClient& stores) {
  return [&stores](const Id&, auto... request) { stores.read(std::move(request)...); };
}

// Somewhere to try for a segment before the servers.
struct SegmentWish {
  Id version;
  uint32_t number = 0;
  std::string digest;  // Its SHA-256. Empty in a version of an earlier format.
  Deadline deadline;
  std::function<Result<SharedSegment>(const Reply<wire::PlacementsData>&)> accept;
};
using SegmentSource = std::function<void(const SegmentWish&, Callback<SharedSegment>)>;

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

  // What a search goes by.
  struct Key {
    std::string_view name;
    bool is_directory = false;
    uint64_t rank = 0;
    uint64_t files = 0;
  };

  [[nodiscard]] Key first_key_of(size_t segment) const;
  template <class Predicate>
  std::pair<uint32_t, uint32_t> narrow(uint32_t low, uint32_t high,
                                       const Predicate& is_before) const;

  // The position of the first child for which `is_before` is false, or that after the last.
  template <class Predicate>
  Result<uint32_t> partition_point(const Node& directory, const Predicate& is_before);

  Index* index_;
  std::vector<SharedSegment> pinned_;  // Fetched for this query, whatever the cache evicts.
  uint32_t missing_ = 0;
};

class Index : public std::enable_shared_from_this<Index> {
 public:
  // Must be owned by a shared_ptr.
  Index(MetaClient& meta, BlobSource blobs, SegmentCache& cache, wire::VersionInfoData version,
        SegmentSource nearer = nullptr)
      : meta_(meta),
        blobs_(std::move(blobs)),
        cache_(cache),
        version_(std::move(version)),
        nearer_(std::move(nearer)) {}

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
  void fetch_manifest(Deadline deadline, const Callback<SharedSegment>& done);
  void fetch_from_servers(uint32_t number, Deadline deadline, const Callback<SharedSegment>& done);
  void read_stream(const wire::ManifestData& root, const std::vector<Holders>& holders,
                   uint64_t begin, uint64_t end, Deadline deadline, const Callback<Buffer>& done);
  Result<SharedSegment> take_manifest(Result<wire::ManifestData> fetched);
  Result<SharedSegment> take_segment(uint32_t number, const Reply<wire::PlacementsData>& reply);
  Result<SharedSegment> take_stored_segment(uint32_t number, Deadline deadline,
                                            const Buffer& bytes);
  Result<PlacedSegment> open_segment(uint32_t number, const Buffer& bytes) const;

  MetaClient& meta_;
  BlobSource blobs_;
  SegmentCache& cache_;
  wire::VersionInfoData version_;
  SegmentSource nearer_;
  wire::ManifestData manifest_;   // No starts until it is loaded.
  wire::ManifestData root_;       // Just `own_segments` and `blobs`.
  std::vector<Holders> holders_;  // Of those.
};

}  // namespace stokefs
