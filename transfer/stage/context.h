// What the threads of one stage share: its first failure, and the progress that they add up.
// Thread-safe.
#pragma once

#include "client/progress.h"
#include "core/cancel_token.h"

namespace stokefs {

class StageContext {
 public:
  explicit StageContext(Progress& progress) : progress_(progress) {}

  [[nodiscard]] CancelToken& cancel_token() { return cancel_token_; }

  void warn(std::string_view message) {
    const std::scoped_lock lock(mutex_);
    progress_.warn(message);
  }

  void expect_bytes(uint64_t count) { total_bytes_ += count; }

  void count_file() {
    ++files_;
    show_progress();
  }

  void advance(uint64_t count) {
    done_bytes_ += count;
    show_progress();
  }

 private:
  // It is left to a thread that is showing it already.
  void show_progress() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || cancel_token_.is_cancelled()) {
      return;
    }
    if (const uint64_t done = done_bytes_; done > 0) {
      progress_.advanced(done, total_bytes_);
    } else {
      progress_.counting(files_);
    }
  }

  CancelToken cancel_token_;
  std::atomic<uint64_t> files_ = 0;
  std::atomic<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> done_bytes_ = 0;
  std::mutex mutex_;
  Progress& progress_;
};

}  // namespace stokefs
