#include "fs/dataset/plan_table.h"
#include "tests/support/support.h"

namespace stokefs {
namespace {

constexpr uint32_t kFileBytes = 128 * kKiB;

std::vector<ReadPlan::File> files_of(uint64_t count) {
  std::vector<ReadPlan::File> files(count);
  for (uint64_t inode = 0; ReadPlan::File & file : files) {
    file = {++inode, kFileBytes};
  }
  return files;
}

ReadPlan plan_of(uint64_t count) {
  ReadPlan plan({});
  for (const ReadPlan::File& file : files_of(count)) {
    plan.append(file);
  }
  return plan;
}

size_t files_asked(ReadPlan& plan, ReadPlan::Place from, uint64_t window_bytes) {
  size_t total = 0;
  for (size_t more = 1; more > 0; total += more) {
    more = plan.next_step(from, window_bytes).size();
  }
  return total;
}

}  // namespace

TEST_CASE("a plan's window follows its reader's pace, up and down") {
  ReadPlan plan = plan_of(1);
  Deadline now;
  for (const uint64_t mib_per_s : {10, 100, 5}) {
    for (uint64_t step = 0; step < 10 * mib_per_s; ++step) {
      plan.on_progress(kMiB, now += Duration(1s) / mib_per_s);
    }
    CHECK(plan.window_bytes(now) >= mib_per_s * kMiB);
    CHECK(plan.window_bytes(now) <= (mib_per_s + 1) * kMiB);
  }
  CHECK(plan.window_bytes(now + 60s) == 2 * kMiB);
}

TEST_CASE("a plan asks for each file once, a window ahead of each reader") {
  ReadPlan plan = plan_of(1000);
  CHECK(files_asked(plan, 0, 4 * kMiB) == 32);
  CHECK(files_asked(plan, 0, 4 * kMiB) == 0);
  CHECK(files_asked(plan, 8, 4 * kMiB) == 8);
  CHECK(files_asked(plan, 500, 4 * kMiB) == 32);
  CHECK(files_asked(plan, 990, 4 * kMiB) == 10);
}

TEST_CASE("one stray read is not taken for a reader of the plan, and two in order are") {
  ReadPlan plan = plan_of(1000);
  CHECK(!plan.on_miss(300, {}));
  CHECK(!plan.on_miss(300, {}));
  CHECK(!plan.on_miss(600, {}));
  CHECK(plan.on_miss(301, {}));
}

TEST_CASE("misses in the plan's order keep its trust, and others lose it until a run comes") {
  ReadPlan plan = plan_of(20'000);
  for (ReadPlan::Place place = 0; place < 1000; ++place) {
    CHECK(plan.on_miss(place, {}) == (place > 0));
  }
  for (ReadPlan::Place place = 2000; place < 8000; place += 10) {
    CHECK(!plan.on_miss(place, {}));
  }
  CHECK(!plan.is_trusted());
  for (ReadPlan::Place place = 9001; place < 9010; ++place) {
    CHECK(plan.on_miss(place, {}) == (place >= 9008));
  }
}

TEST_CASE("a huge plan is cut before an idle one is forgotten") {
  PlanTable table(4 * kMiB);
  table.append({1, 1}, files_of(100), {});
  while (table.append({2, 1}, files_of(100), Deadline() + 1min) > 0) {
  }
  CHECK(table.plans().size() == 2);
}

TEST_CASE("a long plan knows only the files near its readers, and forgets those behind") {
  ReadPlan plan = plan_of(100'000);
  const uint64_t before = plan.memory_bytes();
  CHECK(plan.find(1) == 0);
  CHECK(!plan.find(90'001));
  CHECK(files_asked(plan, 90'000, kMiB) == 8);
  CHECK(plan.find(90'001) == 90'000);
  CHECK(!plan.find(1));
  CHECK(files_asked(plan, 0, kMiB) == 0);
  CHECK(plan.memory_bytes() < before / 2);
}

TEST_CASE("plans stay within their memory and number, and lapse") {
  PlanTable table(4 * kMiB);
  const std::vector<ReadPlan::File> files = files_of(100);
  uint64_t taken = 0;
  for (int i = 0; i < 5000; ++i) {
    taken += table.append({1, 1}, files, {});
  }
  CHECK(taken * 16 < 4 * kMiB);
  for (uint64_t number = 0; number < 1000; ++number) {
    CHECK(table.append({2, number}, files, Deadline() + (number * 1ms)) == files.size());
  }
  CHECK(table.plans().size() == 129);
  CHECK(table.append({3, 1}, files, Deadline() + 5min) == files.size());
  table.forget_old(Deadline() + 11min);
  CHECK(table.plans().size() == 1);
}

}  // namespace stokefs
