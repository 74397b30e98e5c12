// From a folder, through the scanner, the packer and the metadata service, to a client's queries.
#include "fs/client/index.h"

#include <set>

#include "fs/stage/packer.h"
#include "fs/stage/scanner.h"
#include "tests/support/local_cluster.h"
#include "tests/support/property.h"

namespace stokefs {
namespace {

struct Silence final : Progress {
  void counting(uint64_t /*files*/) override {}
  void advanced(uint64_t /*done_bytes*/, uint64_t /*total_bytes*/) override {}
  void warn(std::string_view /*message*/) override {}
};

// The index of a tree of empty files, with room in its cache for one segment only.
class IndexedTree final : PackSink {
 public:
  IndexedTree(LocalCluster& cluster, const std::set<std::string>& paths) : cluster_(cluster) {
    const TempDir source;
    for (const std::string& path : paths) {
      source.write(path, "");
    }
    Silence silence;
    Listing listing = must(scan_sources({source.path()}, false, silence));
    must(cluster.ask(meta_rpc::kBeginUpload, {.id = id_, .name = "tree"}));
    must(cluster.ask(meta_rpc::kPublish, {.upload = id_,
                                          .entries = listing.entry_count,
                                          .starts = must(pack(listing, id_, *this))}));
  }

  template <class T, class Ask>
  Result<T> query(const Ask& ask) {
    return cluster_.loop->await<T>(
        [&](auto done) { index_->query(ask, Clock::now() + 10s, done); });
  }

  Result<Node> resolve(const std::string& path) {
    return query<Node>([&](IndexView& view) { return view.resolve(path); });
  }

  std::string path_of(const Node& file) {
    return must(query<std::string>([&](IndexView& view) { return view.path_of(file); }));
  }

  uint32_t segments = 0;

 private:
  Result<void> add_blob(BlobPlan /*plan*/) override { return {}; }
  Result<void> add_segment(const Buffer& segment) override {
    TRY(cluster_.ask(meta_rpc::kPutSegment, {.version = id_, .number = segments++}, {segment}));
    return {};
  }

  LocalCluster& cluster_;
  Id id_ = Id::random();
  SegmentCache cache_{1};
  std::shared_ptr<Index> index_ =
      std::make_shared<Index>(cluster_.client, cache_, wire::VersionInfoData{.id = id_});
};

// Names that are prefixes of each other, with bytes on both sides of the slash.
std::set<std::string> any_paths() {
  std::set<std::string> paths;
  for (size_t files = any_between(0, 30); files > 0; --files) {
    std::string path;
    for (size_t depth = any_between(0, 4); depth > 0; --depth) {
      path += *rc::gen::element<std::string>("a/", "a.b/", "a0/", "\xe9/");
    }
    paths.insert(path + *rc::gen::element<std::string>("a-", "a.", "a1", "b", "\xe9\xe9"));
  }
  return paths;
}

}  // namespace

TEST_CASE("every file is found by its path, and ranked in byte order of path") {
  LocalCluster cluster;
  for_all([&] {
    const std::set<std::string> paths = any_paths();
    IndexedTree tree(cluster, paths);
    RC_ASSERT(must(tree.resolve("")).entry().files() == paths.size());
    uint32_t rank = 0;
    for (const std::string& path : paths) {
      const Node file = must(tree.resolve(path));
      RC_ASSERT(file.entry().rank() == rank++);
      RC_ASSERT(tree.path_of(file) == path);
      RC_ASSERT(!tree.resolve(path + "x") && !tree.resolve(path + "/a"));
    }
  });
}

TEST_CASE("a directory of many segments is searched with a cache that holds one") {
  std::set<std::string> paths;
  for (int i = 0; i < 7000; ++i) {
    paths.insert(fmt::format("flat/{}", i));
  }
  LocalCluster cluster;
  IndexedTree tree(cluster, paths);
  REQUIRE(tree.segments == 4);
  for (int i = 0; i < 7000; i += 499) {
    const std::string path = fmt::format("flat/{}", i);
    CHECK(tree.path_of(must(tree.resolve(path))) == path);
  }
  CHECK(error_of(tree.resolve("flat/7000")).code == Errc::not_found);
}

TEST_CASE("listed entries come back in order from the temporary file") {
  for_all([](const std::vector<std::string>& names) {
    EntryQueue queue(any_between(1, 2000));
    for (const std::string& name : names) {
      must(queue.push(
          {.facts = {.stamp = {.size = name.size()}}, .name = name, .link_target = "t"}));
    }
    for (const std::string& name : names) {
      const ListedEntry entry = must(queue.pop());
      RC_ASSERT(entry.name == name && entry.link_target == "t" &&
                entry.facts.stamp.size == name.size());
    }
  });
}

TEST_CASE("a link leaves the tree if it is absolute or ever climbs above the root") {
  CHECK_FALSE(leaves_tree("sibling", 0));
  CHECK_FALSE(leaves_tree("./a/../b", 0));
  CHECK_FALSE(leaves_tree("../../top", 2));
  CHECK(leaves_tree("../../../out", 2));
  CHECK(leaves_tree("../source/back-in", 0));
  CHECK(leaves_tree("/absolute", 5));
}

}  // namespace stokefs
