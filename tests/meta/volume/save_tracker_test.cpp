#include "meta/volume/save_tracker.h"

#include "tests/support/support.h"

namespace stokefs::scratch {
namespace {

struct TrackedJob {
  // Gives whether the volume was at rest just before.
  bool act(const Activity& activity, uint32_t thread = 1) {
    const bool was_at_rest = tracker.is_rest_before(activity, {Id(), thread}, now);
    if (was_at_rest) {
      tracker = {};
    }
    tracker.note(activity, {Id(), thread}, now);
    return was_at_rest;
  }

  void save(uint64_t folder, uint64_t bytes = 1) {
    act({.folder = folder, .file = ++last_file, .writes = true});
    act({.file = last_file, .bytes = bytes, .writes = true, .closes = true});
  }

  bool rests_after(Duration time, bool is_urgent = false) {
    return tracker.is_at_rest(now += time, is_urgent);
  }

  SaveTracker tracker;
  Deadline now = Clock::now();
  uint64_t last_file = 1000;
};

}  // namespace

TEST_CASE("a new folder holds a round back until it has gone quiet") {
  TrackedJob job;
  CHECK(job.act({.folder = kRoot, .new_folder = 2}));
  CHECK(!job.rests_after(3s));
  job.save(2);
  CHECK(!job.rests_after(1s));
  CHECK(job.rests_after(0s, true));
  job.act({.folder = 2, .file = 3, .writes = true});
  CHECK(!job.rests_after(5s));
  job.act({.file = 3, .closes = true});
  CHECK(job.rests_after(5s));
}

TEST_CASE("checkpoints that follow each other at once have a moment between them") {
  TrackedJob job;
  job.act({.folder = kRoot, .new_folder = 2});
  job.save(2);
  CHECK(!job.act({.folder = 2, .new_folder = 3}));
  job.save(3);
  CHECK(!job.act({.folder = 99, .destroys = true, .removes = true}));
  CHECK(job.act({.folder = kRoot, .new_folder = 4}));
  job.save(4);
  CHECK(!job.act({.folder = kRoot, .new_folder = 5}, 2));
}

TEST_CASE("no round begins between a removal and the save that it makes room for") {
  TrackedJob job;
  CHECK(job.act({.folder = 99, .destroys = true, .removes = true}));
  CHECK(!job.act({.folder = kRoot, .destroys = true, .removes = true}));
  CHECK(!job.rests_after(5s));
  CHECK(!job.act({.folder = kRoot, .new_folder = 2}));
  job.save(2);
  CHECK(!job.rests_after(1s));
  CHECK(job.rests_after(5s));
}

TEST_CASE("a trickle holds a round back for half a minute, and a large save for ten") {
  for (const auto& [bytes, seconds] : {std::pair(kKiB, 30), {kGiB, 600}}) {
    TrackedJob job;
    job.act({.folder = kRoot, .new_folder = 2});
    int waited = 0;
    do {
      job.save(2, bytes);
      ++waited;
    } while (!job.rests_after(1s));
    CHECK(waited == seconds);
  }
}

TEST_CASE("overwriting holds a round back, and appending to a log does not") {
  TrackedJob job;
  job.act({.file = 2, .bytes = 100, .writes = true, .closes = true});
  CHECK(job.rests_after(0s));
  CHECK(job.act({.file = 3, .writes = true, .destroys = true}));
  job.act({.file = 3, .closes = true});
  CHECK(!job.rests_after(1s));
  job.act({.file = 2, .bytes = 100, .writes = true, .closes = true});
  CHECK(job.rests_after(1s));
}

}  // namespace stokefs::scratch
