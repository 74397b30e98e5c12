// What a mount does over a stretch of time, and what that says about a job.
#pragma once

#include "core/loop_thread.h"
#include "fs/observe/sample.h"

namespace stokefs::observe {

struct Recording {
  // All counted from the start.
  struct Point {
    double seconds = 0;
    uint64_t fetched_bytes = 0;
    uint64_t peer_fetched_bytes = 0;
    uint64_t requested_bytes = 0;
    uint64_t written_bytes = 0;
    uint64_t busy_ns = 0;
  };

  [[nodiscard]] double share_of(uint64_t nanoseconds) const {
    return std::min(1.0, static_cast<double>(nanoseconds) / 1e9 / seconds);
  }

  // What reached the page cache, which is all that a job can have used of what was fetched.
  [[nodiscard]] uint64_t delivered_bytes() const {
    return std::min(requests.of(RequestKind::read).bytes.sum + pushed_bytes, got_bytes());
  }

  [[nodiscard]] uint64_t got_bytes() const {
    return fetched_bytes + peer_fetched_bytes + cache_hit_bytes;
  }

  bool is_volume = false;
  double seconds = 0;
  RequestCounts requests;
  uint64_t fetched_bytes = 0;
  uint64_t peer_fetched_bytes = 0;
  uint64_t peer_served_bytes = 0;
  uint64_t pushed_bytes = 0;
  uint64_t cache_hit_bytes = 0;
  uint64_t detours = 0;
  uint64_t direct_bytes = 0;
  uint64_t terminal_checks = 0;
  uint64_t intercepted_bytes = 0;
  uint64_t cpu_ns = 0;
  uint64_t worker_restarts = 0;
  std::vector<StoreCountsData> stores;
  std::vector<FileCountsData> files;
  std::vector<Point> points;

  // That read calls gave to the children that this process has waited for, from any file.
  std::optional<uint64_t> job_read_bytes;
};

class Recorder {
 public:
  static Result<std::unique_ptr<Recorder>> start(Watcher watcher);

  Result<Recording> finish();

 private:
  Recorder(Watcher watcher, SampleData first, std::unique_ptr<EventLoop> loop);

  void add_point(const SampleData& sample);
  void tick();

  Watcher watcher_;
  SampleData first_;
  Deadline began_ = Clock::now();
  std::optional<uint64_t> read_before_;
  std::vector<Recording::Point> points_{{}};
  Duration interval_;
  std::unique_ptr<EventLoop> loop_;
  Timer timer_;
  std::optional<LoopThread> thread_;
};

struct Verdict {
  // For programs: none, idle, unseen, metadata, store, stores, peers, mount or writing.
  std::string cause;
  std::string sentence;
  std::vector<std::string> advice;
};

Verdict judge(const Recording& recording);

}  // namespace stokefs::observe
