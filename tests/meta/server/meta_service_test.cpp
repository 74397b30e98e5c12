#include "meta/protocol/segment_builder.h"
#include "tests/support/local_cluster.h"

namespace stokefs {
namespace {

Id begin(LocalCluster& cluster, const std::string& name) {
  const wire::UploadData upload{.id = Id::random(), .name = name, .source_digest = {1, 1}};
  must(cluster.ask(meta_rpc::kBeginUpload, upload));
  return upload.id;
}

Result<wire::PublishedData> publish(LocalCluster& cluster, const Id& upload, uint64_t blobs = 0) {
  return cluster.ask(meta_rpc::kPublish,
                     {.upload = upload, .entries = 1, .starts = {0}, .blobs = blobs});
}

void put_index(LocalCluster& cluster, const Id& upload) {
  SegmentBuilder builder(upload);
  builder.add({.mode = S_IFDIR, .first_child = 1});
  must(cluster.ask(meta_rpc::kPutSegment, {.version = upload}, {builder.finish()}));
}

// Gives the version's number.
uint64_t finish(LocalCluster& cluster, const Id& upload) {
  put_index(cluster, upload);
  return must(publish(cluster, upload)).number;
}

wire::AllocateRequestData wish_for(const Id& upload, size_t blobs, uint64_t bytes) {
  wire::AllocateRequestData request{.upload = upload};
  while (request.blobs.size() < blobs) {
    request.blobs.push_back({.id = Id::random(), .stored_bytes = bytes});
  }
  return request;
}

}  // namespace

TEST_CASE("a version's number is never given out twice") {
  LocalCluster cluster;
  const Id first = begin(cluster, "set");
  CHECK(finish(cluster, first) == 1);
  must(cluster.ask(meta_rpc::kRemove, {.versions = {first}}));
  cluster.restart_meta();
  CHECK(cluster.catalog().versions.empty());
  CHECK(finish(cluster, begin(cluster, "set")) == 2);
  CHECK(finish(cluster, begin(cluster, "other")) == 1);
}

TEST_CASE("a request repeated after a lost reply changes nothing more") {
  LocalCluster cluster;
  cluster.add_store();
  const Id upload = begin(cluster, "set");
  const auto request = wish_for(upload, 3, kMiB);
  must(cluster.ask(meta_rpc::kAllocate, request));
  must(cluster.ask(meta_rpc::kAllocate, request));
  CHECK(finish(cluster, upload) == 1);
  CHECK(must(publish(cluster, upload)).number == 1);
  must(cluster.ask(meta_rpc::kAbortUpload, {.version = upload}));
  CHECK(cluster.catalog().versions.size() == 1);
  CHECK(cluster.catalog().stores.at(0).used_bytes == 3 * kMiB);
}

TEST_CASE("an upload is invisible until its whole index is published, and outlives a restart") {
  LocalCluster cluster;
  const Id upload = begin(cluster, "set");
  CHECK(mentions(error_of(publish(cluster, upload)), "incomplete"));
  CHECK(error_of(cluster.ask(meta_rpc::kGetManifest, {.version = upload})).code == Errc::stale);
  CHECK(cluster.catalog().versions.empty());
  cluster.restart_meta();
  CHECK(finish(cluster, upload) == 1);
}

TEST_CASE("a silent upload loses its space and can no longer be published") {
  LocalCluster cluster(1s);
  cluster.add_store();
  const Id upload = begin(cluster, "set");
  must(cluster.ask(meta_rpc::kAllocate, wish_for(upload, 2, kMiB)));
  run_until(*cluster.loop, [&] { return cluster.catalog().stores.at(0).used_bytes == 0; });
  CHECK(error_of(publish(cluster, upload)).code == Errc::stale);
}

TEST_CASE("blobs are placed up to the last free byte, and never beyond it") {
  LocalCluster cluster;
  cluster.add_store(100 * kMiB);
  cluster.add_store(300 * kMiB);
  const Id upload = begin(cluster, "set");
  CHECK(error_of(cluster.ask(meta_rpc::kAllocate, wish_for(upload, 401, kMiB))).code ==
        Errc::no_space);
  must(cluster.ask(meta_rpc::kAllocate, wish_for(upload, 400, kMiB)));
}

TEST_CASE("a version whose blobs the database has not all recorded is not published") {
  LocalCluster cluster;
  cluster.add_store();
  const Id upload = begin(cluster, "set");
  must(cluster.ask(meta_rpc::kAllocate, wish_for(upload, 2, kMiB)));
  put_index(cluster, upload);
  CHECK(mentions(error_of(publish(cluster, upload, 3)), "incomplete"));
  must(publish(cluster, upload, 2));
}

TEST_CASE("of two stages that race for a new name from different sources, one is refused") {
  LocalCluster cluster;
  const Id slower = begin(cluster, "set");
  const wire::UploadData faster{.id = Id::random(), .name = "set", .source_digest = {2, 2}};
  must(cluster.ask(meta_rpc::kBeginUpload, faster));
  finish(cluster, faster.id);
  CHECK(mentions(error_of(publish(cluster, slower)), "--replace"));
}

TEST_CASE("the id of a blob that has been freed is not given to another") {
  LocalCluster cluster;
  cluster.add_store();
  auto request = wish_for(begin(cluster, "first"), 1, kMiB);
  must(cluster.ask(meta_rpc::kAllocate, request));
  must(cluster.ask(meta_rpc::kAbortUpload, {.version = request.upload}));
  cluster.restart_meta();
  request.upload = begin(cluster, "second");
  CHECK(mentions(error_of(cluster.ask(meta_rpc::kAllocate, request)), "freed"));
}

TEST_CASE("a large version is published, weighed for eviction and removed a slice at a time") {
  constexpr size_t kBlobs = 17 * meta_rpc::kMaxBlobsPerRequest;
  constexpr uint64_t kBytes = kBlobs * kPageBytes;
  LocalCluster cluster;
  const Id store = cluster.add_store(kBytes + kMiB);
  const Id upload = begin(cluster, "set");
  for (size_t done = 0; done < kBlobs; done += meta_rpc::kMaxBlobsPerRequest) {
    must(cluster.ask(meta_rpc::kAllocate,
                     wish_for(upload, meta_rpc::kMaxBlobsPerRequest, kPageBytes)));
  }
  put_index(cluster, upload);
  CHECK(mentions(error_of(publish(cluster, upload, kBlobs + 1)), "incomplete"));
  must(publish(cluster, upload, kBlobs));
  const auto room = must(
      cluster.ask(meta_rpc::kMakeRoom, {.stored_bytes = kBytes, .replicas = 1, .evict = true}));
  CHECK(room.evicted == std::vector<std::string>{"set@1"});
  CHECK(cluster.catalog().versions.empty());

  cluster.meta.reset();
  const auto database = must(Database::open(cluster.root.path() / "meta" / kDatabaseName));
  BlobTable blobs(*database);
  must(blobs.load());
  CHECK(blobs.account(store).allocated_bytes > 0);
  Reaper reaper(*database, blobs);
  must(reaper.load());
  while (reaper.is_busy()) {
    must(reaper.step());
  }
  CHECK(blobs.account(store).allocated_bytes == 0);
  CHECK(must(blobs.blobs_of(upload)).empty());
  CHECK_FALSE(must(database->get(key_of(Table::segment, upload, 0))));
  CHECK_FALSE(must(database->get(key_of(Table::dropped, upload))));
}

TEST_CASE("a stage waits for the space of a large one that has been given up") {
  constexpr size_t kBlobs = 3 * meta_rpc::kMaxBlobsPerRequest;
  LocalCluster cluster;
  cluster.add_store((kBlobs * kPageBytes) + kMiB);
  const Id upload = begin(cluster, "set");
  for (size_t done = 0; done < kBlobs; done += meta_rpc::kMaxBlobsPerRequest) {
    must(cluster.ask(meta_rpc::kAllocate,
                     wish_for(upload, meta_rpc::kMaxBlobsPerRequest, kPageBytes)));
  }
  must(cluster.ask(meta_rpc::kAbortUpload, {.version = upload}));
  CHECK(cluster.ask(meta_rpc::kMakeRoom, {.stored_bytes = kBlobs * kPageBytes, .replicas = 1}));
}

TEST_CASE("a database of a newer format is refused by name") {
  const TempDir folder;
  Batch batch;
  const std::string newer = std::to_string(kDatabaseFormat + 1);
  batch.put(key_of(Table::format), newer);
  must(must(Database::open(folder.path()))->write(batch, Durability::synced));
  CHECK(mentions(error_of(Database::open(folder.path())), "format " + newer));
}

}  // namespace stokefs
