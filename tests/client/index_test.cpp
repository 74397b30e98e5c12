// From a folder, through the stage's tree and the metadata service, to a client's queries.
#include "client/index.h"

#include <set>

#include "tests/support/local_cluster.h"
#include "tests/support/property.h"
#include "transfer/stage/index_writer.h"

namespace stokefs {
namespace {

struct Silence final : Progress {
  void counting(uint64_t /*files*/) override {}
  void advanced(uint64_t /*done_bytes*/, uint64_t /*total_bytes*/) override {}
  void warn(std::string_view /*message*/) override {}
};

// The index of a tree of empty files, with room in its cache for one segment only.
class IndexedTree {
 public:
  IndexedTree(LocalCluster& cluster, const std::set<std::string>& paths) : cluster_(cluster) {
    const TempDir source;
    for (const std::string& path : paths) {
      source.write(path, "");
    }
    Silence silence;
    StageContext context(silence);
    const StageOptions options{.sources = {source.path()}};
    const auto intake = must(Intake::open({}, options, context.cancel_token()));
    must(intake->list(context));
    Tree tree = must(Tree::settle(*intake, context.cancel_token()));
    must(cluster.ask(meta_rpc::kBeginUpload, {.id = id_, .name = "tree"}));
    const WrittenIndex index =
        must(write_index(tree, *intake, Ledger(), id_, std::bind_front(&IndexedTree::put, this)));
    must(cluster.ask(meta_rpc::kPublish,
                     {.upload = id_, .entries = tree.entries(), .starts = index.starts}));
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
  Result<void> put(uint32_t number, const Buffer& segment) {
    ++segments;
    TRY(cluster_.ask(meta_rpc::kPutSegment, {.version = id_, .number = number}, {segment}));
    return {};
  }

  LocalCluster& cluster_;
  Id id_ = Id::random();
  SegmentCache cache_{1};
  std::shared_ptr<Index> index_ = std::make_shared<Index>(
      cluster_.client, source_of(cluster_.blobs), cache_, wire::VersionInfoData{.id = id_});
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

}  // namespace stokefs
