// Publishes a version of many blobs, which hold no data, asks whether evicting it would make room,
// and removes it. Meanwhile another client keeps calling the metadata service. Prints one JSON
// object, with its longest wait in each of the three, in seconds.
//
//   stalls CLUSTER_FILE BLOBS
#include <sys/stat.h>

#include <algorithm>

#include "client/cluster.h"
#include "core/text.h"
#include "meta/protocol/segment_builder.h"

namespace stokefs {
namespace {

constexpr Duration kPatience = 120s;
using Seconds = std::chrono::duration<double>;

class Bystander {
 public:
  Bystander(Transports& transports, const ClusterFile& file)
      : meta_(transports.tcp(), file), pause_(transports.loop()) {
    call();
  }

  double take_longest_wait() { return Seconds(std::exchange(longest_, {})).count(); }

 private:
  void call() {
    const Deadline start = Clock::now();
    meta_.call(meta_rpc::kUse, {}, start + kPatience, [this, start](const auto&) {
      longest_ = std::max(longest_, Clock::now() - start);
      pause_.start(1ms, [this] { call(); });
    });
  }

  MetaClient meta_;
  Timer pause_;
  Duration longest_{};
};

Result<void> upload(MetaClient& meta, const Id& id, size_t blobs) {
  TRY(meta.ask(meta_rpc::kBeginUpload, {.id = id, .name = "stalls"}, kPatience));
  while (blobs > 0) {
    wire::AllocateRequestData request{.upload = id};
    for (; blobs > 0 && request.blobs.size() < meta_rpc::kMaxBlobsPerRequest; --blobs) {
      request.blobs.push_back({.id = Id::random(), .stored_bytes = 1});
    }
    TRY(meta.ask(meta_rpc::kAllocate, request, kPatience));
  }
  SegmentBuilder builder(id);
  builder.add({.mode = S_IFDIR, .first_child = 1});
  TRY(meta.ask(meta_rpc::kPutSegment, {.version = id}, kPatience, {builder.finish()}));
  return {};
}

Result<void> measure(const Path& cluster_file, size_t blobs) {
  const ClusterFile file = TRY(ClusterFile::read(cluster_file));
  const auto loop = TRY(EventLoop::create());
  Transports transports(*loop);
  MetaClient meta(transports.tcp(), file);
  const Id id = Id::random();
  TRY(upload(meta, id, blobs));

  Bystander bystander(transports, file);
  TRY(meta.ask(meta_rpc::kPublish, {.upload = id, .entries = 1, .starts = {0}, .blobs = blobs},
               kPatience));
  const double publishing = bystander.take_longest_wait();

  const wire::RoomRequestData too_much{
      .stored_bytes = kGiB * kGiB, .replicas = 1, .evict = true, .only_ask = true};
  TRY(meta.ask(meta_rpc::kMakeRoom, too_much, kPatience));
  const double weighing = bystander.take_longest_wait();

  TRY(meta.ask(meta_rpc::kRemove, {.versions = {id}}, kPatience));
  TRY(meta.ask(meta_rpc::kMakeRoom, too_much, kPatience));  // It waits for the space to be freed.
  fmt::print(R"({{"publishing": {}, "weighing": {}, "removing": {}}})"
             "\n",
             publishing, weighing, bystander.take_longest_wait());
  return {};
}

}  // namespace
}  // namespace stokefs

int main(int count, char** words) try {
  using namespace stokefs;
  const auto blobs = count == 3 ? parse_number<size_t>(words[2]) : std::nullopt;
  const Result<void> outcome =
      blobs ? measure(words[1], *blobs) : fail(Errc::invalid, "usage: stalls CLUSTER_FILE BLOBS");
  if (!outcome) {
    fmt::print(stderr, "stalls: {}\n", outcome.error().message);
  }
  return outcome ? 0 : 1;
} catch (...) {
  return 1;
}
