#include "client/read/prefetch.h"

#include "fs/dataset/memory_plan.h"
#include "meta/protocol/segment_builder.h"
#include "tests/support/property.h"

namespace stokefs {
namespace {

using Verdict = GroupPolicy::Verdict;

// The files have the positions from 1 on.
SharedSegment segment_of(const std::vector<uint32_t>& sizes) {
  SegmentBuilder builder({});
  builder.add({.mode = S_IFDIR, .first_child = 1});
  uint32_t offset = 0;
  for (const uint32_t size : sizes) {
    builder.add({.name = "f", .mode = S_IFREG, .size = size, .inode = builder.next_position()});
    if (size > 0) {
      builder.add_data({1, 1}, std::exchange(offset, offset + size), size);
    }
  }
  return std::make_shared<PlacedSegment>(
      PlacedSegment{.segment = must(Segment::open(builder.finish(), {}, 0))});
}

struct Misses {
  // The number of the first miss that fetches more than its file, or 0.
  int until_a_group(int limit, uint32_t step, bool fits_memory) {
    for (int miss = 1; miss <= limit; ++miss) {
      position = (position + step) % 2000;
      const Node file{segment, 1 + position};
      last = policy.on_miss(file, unit_of(file, 0), fits_memory, now += gap);
      if (last != Verdict::file_only) {
        return miss;
      }
    }
    return 0;
  }

  SharedSegment segment = segment_of(std::vector<uint32_t>(2000, 4096));
  GroupPolicy policy;
  Deadline now = Clock::now();
  Duration gap = 1ms;
  uint32_t position = 0;
  Verdict last = Verdict::file_only;
};

constexpr uint32_t kScattered = 617;

}  // namespace

TEST_CASE("units cover every byte of every file, and do not overlap") {
  for_all([] {
    std::vector<uint32_t> sizes(any_between(1, 60));
    for (uint32_t& size : sizes) {
      size = static_cast<uint32_t>(any_between(0, *rc::gen::element(2, 600'000, 3'000'000)));
    }
    const SharedSegment segment = segment_of(sizes);
    Unit last;
    for (Node file{segment, 1}; file.position <= sizes.size(); ++file.position) {
      for (uint64_t offset = 0; offset < file.entry().size();
           offset = last.end - file.entry().data()) {
        const Unit unit = unit_of(file, offset);
        const uint64_t byte = file.entry().data() + offset;
        RC_ASSERT(unit.begin <= byte && byte < unit.end);
        RC_ASSERT(unit.size() <= kGroupBytes + kSmallFileBytes);
        RC_ASSERT((unit.begin == last.begin && unit.end == last.end) || unit.begin >= last.end);
        last = unit;
      }
    }
  });
}

TEST_CASE("a group of many tiny files ends at a large file, wherever that lies") {
  for (const uint32_t large : {1U, 17U, 300U, 1000U, 1999U}) {
    std::vector<uint32_t> sizes(2000, 100);
    sizes.at(large) = 600'000;
    const SharedSegment segment = segment_of(sizes);
    for (uint32_t number = 0; number < sizes.size(); ++number) {
      const Unit unit = unit_of({segment, 1 + number}, 0);
      CHECK(unit.first == (number < large ? 1 : large + (number == large ? 1 : 2)));
      CHECK(unit.last == (number > large ? 2000 : large + (number == large ? 1 : 0)));
    }
  }
}

TEST_CASE("a few reads fetch no group, and a shuffled epoch soon does") {
  Misses misses;
  const int needed = misses.until_a_group(1000, kScattered, true);
  CHECK(needed > 20);
  CHECK(needed < 50);
  CHECK(misses.last == Verdict::group);
}

TEST_CASE("reads that are far apart in time never add up to a group") {
  Misses misses;
  misses.gap = 1min;
  CHECK(misses.until_a_group(1000, kScattered, true) == 0);
}

TEST_CASE("in a version larger than memory only a reader that goes in order gets groups") {
  Misses misses;
  CHECK(misses.until_a_group(1000, kScattered, false) == 0);
  CHECK(misses.until_a_group(1000, 1, false) <= 3);
  CHECK(misses.last == Verdict::group_and_following);
}

TEST_CASE("a group that keeps being evicted is fetched ever more reluctantly") {
  Misses misses;
  misses.until_a_group(1000, kScattered, true);
  std::vector<int> needed;
  for (int round = 0; round < 4; ++round) {
    misses.policy.on_fetch(unit_of({misses.segment, 1 + misses.position}, 0), misses.now);
    needed.push_back(misses.until_a_group(1000, 0, true));
  }
  CHECK(needed[2] == 64);
  CHECK(needed[3] == 256);
}

TEST_CASE("a group that nobody missed is bought only from spare credit, and only once") {
  Misses misses;
  const Unit group = unit_of({misses.segment, 1500}, 0);
  misses.until_a_group(1000, kScattered, true);
  CHECK_FALSE(misses.policy.buy_unseen(group));
  for (int i = 0; i < 1000; ++i) {
    misses.until_a_group(1, 0, false);
  }
  CHECK(misses.policy.buy_unseen(group));
  misses.policy.on_fetch(group, misses.now);
  CHECK_FALSE(misses.policy.buy_unseen(group));
  misses.policy.forget_old(misses.now + 1h);
  CHECK(misses.policy.buy_unseen(group));
}

TEST_CASE("a group that has largely been read file by file is not fetched") {
  Misses misses;
  int groups = 0;
  for (int i = 0; i < 1000; ++i) {
    groups += misses.until_a_group(1, kScattered, true);
  }
  CHECK(groups > 100);
  CHECK(misses.until_a_group(1000, kScattered, true) == 0);
}

TEST_CASE("in a cohort, only tiny files on idle stores are worth a guess") {
  const auto guesses = [](uint32_t file_bytes, const Cohort& cohort) {
    Misses misses{.segment = segment_of(std::vector<uint32_t>(2000, file_bytes))};
    misses.policy.set_cohort(cohort);
    return misses.until_a_group(1000, kScattered, true) > 0 ||
           misses.policy.buy_unseen(unit_of({misses.segment, 1}, 0));
  };
  CHECK(guesses(110 * kKiB, {1, 0}));
  CHECK(guesses(4 * kKiB, {2, 4 * kGiB}));
  CHECK_FALSE(guesses(4 * kKiB, {2, 100 * kMiB}));
  CHECK_FALSE(guesses(4 * kKiB, {8, 4 * kGiB}));
  CHECK_FALSE(guesses(110 * kKiB, {2, 4 * kGiB}));
  CHECK_FALSE(guesses(4 * kKiB, {Cohort::kUnknown, 4 * kGiB}));
}

TEST_CASE("in a cohort, a reader in order gets groups once it has shown that it skips no file") {
  Misses misses{.segment = segment_of(std::vector<uint32_t>(2000, 64 * kKiB))};
  misses.policy.set_cohort({.mounts = 2});
  CHECK(misses.until_a_group(500, 2, true) == 0);
  CHECK(misses.until_a_group(500, 1, true) == 128);
  CHECK(misses.last == Verdict::group);
}

TEST_CASE("chunks of a MiB or two from all over a file are no stream") {
  StreamDetector streams;
  for (uint64_t i = 1; i < 100; ++i) {
    CHECK(streams.on_read(1, i * 7 * kMiB, kMiB) == 0);
    CHECK(streams.on_read(1, ((i * 7) + 1) * kMiB, kMiB) == 0);
  }
}

TEST_CASE("the shares of a mount's memory leave room within its budget") {
  for (const uint64_t total : {16 * kMiB, 64 * kMiB, 256 * kMiB, kGiB, 64 * kGiB}) {
    for (const bool has_cache : {false, true}) {
      const MemoryPlan plan = MemoryPlan::of(total, has_cache);
      CHECK(total - plan.index_bytes - plan.fetched_bytes - plan.cache_bytes - plan.plan_bytes >=
            std::min(total / 2, 32 * kMiB));
      CHECK(plan.index_bytes + plan.fetched_bytes + plan.cache_bytes + plan.plan_bytes < total);
      CHECK(plan.fetched_bytes >= kGroupBytes + kSmallFileBytes);
      CHECK(plan.index_bytes >= plan.fetched_bytes);
      CHECK((plan.cache_bytes > 0) == has_cache);
    }
  }
}

TEST_CASE("a small file is expected to take a whole page, however large pages are") {
  CHECK(kernel_bytes_for(1000, 1000 * kKiB, 4 * kKiB) == 1000 * (6 * kKiB));
  CHECK(kernel_bytes_for(1000, 1000 * kKiB, 64 * kKiB) == 1000 * (66 * kKiB));
  CHECK(kernel_bytes_for(1, kGiB, 64 * kKiB) == kGiB + (34 * kKiB));
}

TEST_CASE("a random read that happens to continue a file's start makes no stream") {
  StreamDetector streams;
  constexpr uint64_t kStep = 128 * kKiB;
  for (uint64_t offset = 0; offset < 8 * kStep; offset += kStep) {
    CHECK(streams.on_read(1, offset, kStep) == 0);
    for (uint64_t i = 1; i < 100; ++i) {
      streams.on_read(2, i * 7 * kStep, kStep);
    }
  }
}

TEST_CASE("a stream goes on when its reads overtake each other") {
  StreamDetector streams;
  constexpr uint64_t kStep = 128 * kKiB;
  CHECK(streams.on_read(1, 0, kMiB) > 0);
  for (uint64_t offset = kMiB; offset < 9 * kMiB; offset += 2 * kStep) {
    CHECK(streams.on_read(1, offset + kStep, kStep) > 0);
    CHECK(streams.on_read(1, offset, kStep) > 0);
  }
  CHECK(streams.on_read(1, 10 * kMiB, kStep) == 0);
}

TEST_CASE("a stream ends once it has skipped more than it has read") {
  StreamDetector streams;
  CHECK(streams.on_read(1, 0, kMiB) > 0);
  for (uint64_t offset = kMiB; offset < 20 * kMiB; offset += 200 * kKiB) {
    const uint64_t ahead = streams.on_read(1, offset, 4 * kKiB);
    CHECK((ahead == 0 || offset < 3 * kMiB));
  }
}

TEST_CASE("two readers of one file that keep in step are read ahead of") {
  StreamDetector streams;
  constexpr uint64_t kStep = 128 * kKiB;
  for (uint64_t offset = 0; offset < 8 * kMiB; offset += kStep) {
    const uint64_t first = streams.on_read(1, offset, kStep);
    const uint64_t second = streams.on_read(1, offset, kStep);
    CHECK((std::min(first, second) > 0 || offset < kMiB));
  }
}

TEST_CASE("scattered reads of a small part of a file never become a stream") {
  StreamDetector streams;
  for (uint64_t i = 1; i < 5000; ++i) {
    CHECK(streams.on_read(1, kMiB + (i * 37 % 101 * 8 * kKiB), 4 * kKiB) == 0);
  }
}

TEST_CASE("the library wants packs only while its reads keep to as many as fit") {
  const SharedSegment segment = segment_of(std::vector<uint32_t>(2000, 16 * kKiB));
  const auto wanted_among = [&](uint32_t files, uint64_t budget_bytes) {
    PackPolicy policy(budget_bytes);
    int wanted = 0;
    for (uint32_t i = 0; i < 2000; ++i) {
      const Node file{segment, 1 + (i * kScattered % files)};
      policy.on_read({}, file, file.entry().size());
      wanted += policy.wants_pack(file) ? 1 : 0;
    }
    return wanted;
  };
  CHECK(wanted_among(500, 4 * kGroupBytes) > 1000);
  CHECK(wanted_among(2000, 4 * kGroupBytes) == 0);
  CHECK(wanted_among(2000, 16 * kGroupBytes) > 1000);
}

TEST_CASE("the library spends no more on packs than single reads would have cost") {
  const SharedSegment segment = segment_of({4 * kKiB, 64 * kKiB, kMiB});
  const Node small{segment, 1};
  PackPolicy policy(2 * kGroupBytes);
  for (int i = 0; i < 1000; ++i) {
    policy.on_read({}, small, 1);
  }
  CHECK_FALSE(policy.wants_pack({segment, 2}));
  CHECK_FALSE(policy.applies_to({segment, 3}));
  for (int i = 0; i < 2; ++i) {
    CHECK(policy.wants_pack(small));
    policy.on_fetch({.end = kGroupBytes});
  }
  CHECK_FALSE(policy.wants_pack(small));
}

TEST_CASE("only a reader that keeps going forward is read ahead of") {
  StreamDetector streams;
  constexpr uint64_t kStep = 128 * kKiB;
  CHECK(streams.on_read(1, 0, 16 * kKiB) == 0);
  for (uint64_t i = 1; i < 100; ++i) {
    CHECK(streams.on_read(1, i * 7 * kStep, kStep) == 0);
  }
  CHECK(streams.on_read(2, 0, kStep) == 0);  // As a page fault near a file's start.
  CHECK(streams.on_read(2, kStep, kStep) == 0);
  CHECK(streams.on_read(2, 2 * kStep, kStep) > 0);
  CHECK(streams.on_read(4, 0, kMiB) > 0);
  std::array<uint64_t, 2> ahead{};
  for (uint64_t i = 0; i < 200; ++i) {
    ahead = {streams.on_read(3, kGiB + (i * kStep), kStep),
             streams.on_read(3, (2 * kGiB) + (i * kStep), kStep)};
  }
  CHECK(ahead == std::array{8 * kMiB, 8 * kMiB});
}

}  // namespace stokefs
