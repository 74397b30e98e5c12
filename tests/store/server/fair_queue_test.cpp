#include "store/protocol/requests_generated.h"
#include "store/server/jobs.h"
#include "tests/support/support.h"

namespace stokefs {
namespace {

// Does one piece of work at a time. Each that ends is asked for again.
struct Disk {
  FairQueue::SharedFlow load(double weight, size_t depth, uint64_t bytes) {
    auto flow = std::make_shared<FairQueue::Flow>();
    flow->weight = weight;
    for (size_t i = 0; i < depth; ++i) {
      ask(flow, bytes);
    }
    return flow;
  }

  void ask(const FairQueue::SharedFlow& flow, uint64_t bytes) {
    queue.admit(flow, Urgency::demand, bytes, [this, held = std::weak_ptr(flow), bytes] {
      begun.emplace_back(held.lock(), bytes);
    });
  }

  void serve(uint64_t total_bytes) {
    while (total_bytes > 0) {
      const auto [flow, bytes] = begun.front();
      begun.pop_front();
      total_bytes = minus_or_zero(total_bytes, bytes);
      queue.finish(bytes);
      ask(flow, bytes);
    }
  }

  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  FairQueue queue{*loop, std::nullopt, kMiB};
  std::deque<std::pair<FairQueue::SharedFlow, uint64_t>> begun;
};

}  // namespace

TEST_CASE("flows share by weight, however deep their queues are") {
  const auto [light_depth, heavy_depth] = GENERATE(std::pair(64, 4), std::pair(4, 64));
  Disk disk;
  const auto light = disk.load(1, light_depth, GENERATE(512 * kKiB, kMiB));
  const auto heavy = disk.load(3, heavy_depth, kMiB);
  disk.serve(2 * kGiB);
  CHECK(static_cast<double>(heavy->bytes) / static_cast<double>(light->bytes) ==
        Approx(3).epsilon(0.05));
}

TEST_CASE("a flow that takes less than its share never waits") {
  Disk disk;
  disk.load(1, 64, kMiB);
  const auto modest = std::make_shared<FairQueue::Flow>();
  for (int i = 0; i < 100; ++i) {
    disk.serve(2 * kMiB);
    bool has_begun = false;
    disk.queue.admit(modest, Urgency::demand, kMiB, [&] { has_begun = true; });
    REQUIRE(has_begun);
    disk.queue.finish(kMiB);
  }
}

TEST_CASE("reading ahead gives way to demand, but does not starve") {
  Disk disk;
  const auto flow = disk.load(1, 64, kMiB);
  uint64_t begun_at = 0;
  disk.queue.admit(flow, Urgency::ahead, kMiB, [&] { begun_at = flow->bytes; });
  const uint64_t asked_at = flow->bytes;
  disk.serve(32 * kMiB);
  CHECK(begun_at - asked_at == 16 * kMiB);
}

TEST_CASE("a grant gains nothing by having more jobs, and background work counts for little") {
  Jobs jobs;
  const Id grant = Id::random();
  CHECK(jobs.of({.grant = grant, .job = "one"}, 4).reads->weight == 4);
  CHECK(jobs.of({.grant = grant, .job = "two"}, 4).reads->weight == 2);
  CHECK(jobs.of({.grant = grant, .job = "one"}, 4).writes->weight == 2);
  CHECK(jobs.of({.grant = grant, .job = "one", .is_background = true}, 4).reads->weight == 0.25);
  CHECK(jobs.of({.job = "one"}, 1).reads->weight == 1);
  CHECK(jobs.of({.job = "two"}, 1).reads->weight == 1);
  CHECK(jobs.list(grant).size() == 3);
}

}  // namespace stokefs
