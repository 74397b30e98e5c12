#include "meta/server/cohort_table.h"

#include "tests/support/support.h"

namespace stokefs {
namespace {

struct Passes {
  uint32_t report(uint64_t node, Duration age, uint64_t misses, const std::string& job = "") {
    return table.hear({.client = {0, node},
                       .version = version,
                       .age_ms = static_cast<uint64_t>(age / 1ms),
                       .misses = misses},
                      job, now);
  }

  CohortTable table;
  Id version = Id::random();
  Deadline now = Clock::now();
};

}  // namespace

TEST_CASE("mounts that begin together are one cohort, also once some have finished") {
  Passes passes;
  for (uint32_t node = 1; node <= 8; ++node) {
    CHECK(passes.report(node, 0s, 1) == node);
  }
  for (uint32_t node = 1; node <= 8; ++node) {
    CHECK(passes.report(node, 0s, 500) >= node);
  }
  passes.table.forget_silent(passes.now += 5s);
  CHECK(passes.report(1, 5s, 1000) == 8);
  passes.table.forget(Id{0, 2});
  CHECK(passes.report(1, 5s, 1000) == 7);
}

TEST_CASE("a mount is alone beside one that is not of its job") {
  Passes passes;
  SECTION("it has finished") {
    passes.report(2, 1s, 1000);
    passes.now += 1s;
  }
  SECTION("it began long ago") {
    passes.report(2, 5min, 1000);
  }
  SECTION("it has looked at a few files") {
    passes.report(2, 0s, 5);
  }
  SECTION("it is in a Slurm job") {
    passes.report(2, 0s, 100, "slurm:7");
  }
  SECTION("it reads another version") {
    passes.report(2, 0s, 100);
    passes.version = Id::random();
  }
  CHECK(passes.report(1, 0s, 100) == 1);
}

TEST_CASE("each Slurm job is a cohort of its own") {
  Passes passes;
  passes.report(1, 0s, 1, "slurm:7");
  CHECK(passes.report(2, 0s, 1, "slurm:8") == 1);
  CHECK(passes.report(3, 0s, 1, "slurm:7") == 2);
}

}  // namespace stokefs
