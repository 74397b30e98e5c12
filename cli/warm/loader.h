// Reads the files that it is given and discards the bytes, on several threads that each take a
// batch of neighbours or a stretch of a large file. For the thread of its loop, which its calls
// run.
#pragma once

#include <atomic>

#include "cli/warm/warm.h"
#include "core/work_pool.h"

namespace stokefs {

class Loader {
 public:
  Loader(EventLoop& loop, uint64_t total_bytes, Progress& progress);

  void add(const Path& path, uint64_t size);
  void count_failure(const Error& error);

  // Fails if it has given up on a mount that only times out.
  Result<Warmed> finish();

 private:
  struct Piece {
    std::string path;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  void submit();
  Result<void> read(const Piece& piece, MutableBytes memory);
  void tick();
  [[nodiscard]] bool has_given_up() const;

  EventLoop& loop_;
  uint64_t total_bytes_;
  Progress& progress_;
  Warmed warmed_;
  std::string last_failure_;
  std::vector<Piece> batch_;
  uint64_t batch_bytes_ = 0;

  std::atomic<uint64_t> read_bytes_ = 0;
  std::atomic<uint64_t> timeouts_in_a_row_ = 0;
  Deadline last_advance_ = Clock::now();
  Deadline next_notice_;
  Timer tick_;
  WorkPool readers_;
};

}  // namespace stokefs
