#include "meta/server/copy_keeper.h"

#include "tests/support/local_cluster.h"

namespace stokefs {
namespace {

// Has the service work as a leader does, with a log that commits at once.
class InstantLog final : public WriteLog {
 public:
  explicit InstantLog(LocalCluster& cluster) : cluster_(cluster) {
    const MetaOptions options{.directory = cluster.root.path() / "meta", .lease = 1h};
    cluster.meta.reset();
    cluster.loop->run_for(10ms);
    directory_ = must(MetaDirectory::open(options));
    directory_->database().set_log(this);
    cluster.meta =
        must(MetaService::start(cluster.transports.tcp(), options, directory_,
                                {.gate = [](const Action& send, ReplyUrgency) { send(); }}));
  }
  InstantLog(const InstantLog&) = delete;
  InstantLog& operator=(const InstantLog&) = delete;
  ~InstantLog() override { cluster_.meta.reset(); }

  Result<void> write(const Batch& batch) override {
    return directory_->database().write_locally(batch, Durability::lazy);
  }
  [[nodiscard]] bool is_backlogged() const override { return false; }

 private:
  LocalCluster& cluster_;
  std::shared_ptr<MetaDirectory> directory_;
};

Id begin_upload_in(LocalCluster& cluster) {
  const wire::UploadData upload{.id = Id::random(), .name = "set"};
  must(cluster.ask(meta_rpc::kBeginUpload, upload));
  return upload.id;
}

wire::AllocateRequestData full_blobs(const Id& upload, size_t count, bool reserves = false) {
  wire::AllocateRequestData request{.upload = upload, .reserves = reserves};
  while (request.blobs.size() < count) {
    request.blobs.push_back(
        {.id = Id::random(), .stored_bytes = stored_size(kMaxBlobBytes), .length = kMaxBlobBytes});
  }
  return request;
}

}  // namespace

TEST_CASE("a service that is alone allows no reservations") {
  LocalCluster cluster(1h);
  cluster.add_store();
  const Id upload = begin_upload_in(cluster);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 1))).reservable == 0);
}

TEST_CASE("reservations take little of the room, and nobody is refused for their own") {
  LocalCluster cluster;
  const InstantLog log(cluster);
  cluster.add_store(kGiB);  // For 255 blobs.
  const Id upload = begin_upload_in(cluster);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 1))).reservable == 3);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 200))).reservable == 0);
  const auto reserved = full_blobs(upload, 40, true);
  const Deadline asked = Clock::now();
  must(cluster.ask(meta_rpc::kAllocate, reserved));

  const auto more = cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 30));
  REQUIRE_FALSE(more);
  CHECK(more.error().code == Errc::no_space);
  CHECK(Clock::now() - asked > meta_rpc::kReservationTime);  // It had time to give them back.
}

}  // namespace stokefs
