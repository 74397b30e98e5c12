#include "transfer/stage/lease.h"

#include "tests/support/local_cluster.h"

namespace stokefs {
namespace {

class NoProgress final : public Progress {
  void counting(uint64_t /*files*/) override {}
  void advanced(uint64_t /*done_bytes*/, uint64_t /*total_bytes*/) override {}
  void warn(std::string_view /*message*/) override {}
};

}  // namespace

TEST_CASE("a stage lets go of blobs that it was given in replies which it never had") {
  LocalCluster servers;
  servers.add_store();
  const wire::UploadData upload{.id = Id::random(), .name = "set"};
  must(servers.ask(meta_rpc::kBeginUpload, upload));
  std::pmr::set<Id> kept;
  for (int request = 0; request < 2; ++request) {
    std::vector<wire::BlobWishData> wishes;
    while (wishes.size() < meta_rpc::kMaxBlobsPerRequest) {
      wishes.push_back({.id = Id::random(), .stored_bytes = kKiB});
    }
    must(servers.ask(meta_rpc::kAllocate, {.upload = upload.id, .blobs = wishes}));
    kept.insert(wishes.front().id);
  }

  NoProgress progress;
  StageContext context(progress);
  Lease* running = nullptr;
  ClusterThread<> thread(10s);
  must(thread.start(servers.file, {}, [&](Cluster& cluster, const auto& run) {
    Lease lease(cluster.clients(), thread, context, upload, false);
    running = &lease;
    run(cluster);
    return Result<void>();
  }));
  const Future<void> released;
  const std::jthread caller([&] { released.promise()(running->release_all_but(kept)); });
  while (!released.is_ready()) {
    servers.loop->run_for(1ms);
  }
  must(released.get());

  const auto held = must(servers.ask(meta_rpc::kListHeld, {.upload = upload.id})).blobs;
  CHECK(std::pmr::set<Id>(held.begin(), held.end()) == kept);
}

}  // namespace stokefs
