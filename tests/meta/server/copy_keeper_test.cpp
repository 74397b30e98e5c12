#include "meta/server/copy_keeper.h"

#include "tests/support/instant_log.h"

namespace stokefs {
namespace {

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
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 1))).reservable_bytes == 0);
}

TEST_CASE("reservations take little of the room, and a writer waits for them to be given back") {
  LocalCluster cluster;
  const InstantLog log(cluster, [](const Action& send, ReplyUrgency) { send(); });
  cluster.add_store(kGiB);  // For 255 blobs.
  const Id upload = begin_upload_in(cluster);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 1))).reservable_bytes / kMiB ==
        15);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 200))).reservable_bytes / kMiB ==
        3);
  CHECK(must(cluster.ask(meta_rpc::kAllocate, full_blobs(upload, 60, true))).blobs.empty());
  const auto reserved = full_blobs(upload, 40, true);
  const Deadline asked = Clock::now();
  CHECK(must(cluster.ask(meta_rpc::kAllocate, reserved)).blobs.size() == 40);

  std::optional<Result<Reply<wire::PlacementsData>>> more;
  cluster.client.call(meta_rpc::kAllocate, full_blobs(upload, 30), Clock::now() + 60s,
                      [&](auto reply) { more = std::move(reply); });
  const bool are_given_back = GENERATE(true, false);
  if (are_given_back) {
    wire::ReleaseRequestData release{.upload = upload};
    for (const wire::BlobWishData& wish : reserved.blobs) {
      release.blobs.push_back(wish.id);
    }
    must(cluster.ask(meta_rpc::kRelease, release));
  }
  while (!more) {
    cluster.loop->run_for(10ms);
  }
  if (*more) {
    CHECK(are_given_back);
  } else {  // It may also be that the store was slow to delete them.
    CHECK(more->error().code == Errc::no_space);
    CHECK(Clock::now() - asked >= 2 * meta_rpc::kReservationTime);
  }
}

}  // namespace stokefs
