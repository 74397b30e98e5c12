// Shows progress on standard error: one line that is redrawn on a terminal, and a plain line every
// few seconds elsewhere.
#pragma once

#include <string>

#include "client/progress.h"
#include "core/event_loop.h"

namespace stokefs::cli {

class ProgressMeter final : public Progress {
 public:
  // As in "staging".
  explicit ProgressMeter(std::string activity);
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;
  ~ProgressMeter() override { clear(); }

  void counting(uint64_t files) override;
  void advanced(uint64_t done_bytes, uint64_t total_bytes) override;
  void warn(std::string_view message) override;

  // Clears the line, and gives the likes of "12 files, 3 MiB in 0.4 s (7.5 MiB/s)".
  std::string finish(uint64_t files, uint64_t bytes);

 private:
  bool is_due();
  void show(std::string_view line);
  void clear();

  std::string activity_;
  bool on_terminal_;
  bool line_is_shown_ = false;
  Deadline started_ = Clock::now();
  Deadline counted_ = started_;
  Deadline shown_ = started_;
};

}  // namespace stokefs::cli
