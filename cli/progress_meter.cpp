#include "cli/progress_meter.h"

#include <unistd.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Duration kTerminalInterval = 200ms;
constexpr Duration kPlainInterval = 5s;
constexpr std::string_view kEraseLine = "\r\x1b[K";

double per_second(uint64_t bytes, Seconds time) {
  return static_cast<double>(bytes) / std::max(time.count(), 1e-6);
}

// The work goes on if nobody listens any more.
void say(std::string_view text) {
  std::ignore = std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

ProgressMeter::ProgressMeter(std::string activity)
    : activity_(std::move(activity)), on_terminal_(isatty(STDERR_FILENO) == 1) {}

bool ProgressMeter::is_due() {
  const Deadline now = Clock::now();
  if (now - shown_ < (on_terminal_ ? kTerminalInterval : kPlainInterval)) {
    return false;
  }
  shown_ = now;
  return true;
}

void ProgressMeter::show(std::string_view line) {
  say(fmt::format("{}{}{}", on_terminal_ ? kEraseLine : "", line, on_terminal_ ? "" : "\n"));
  line_is_shown_ = on_terminal_;
}

void ProgressMeter::clear() {
  if (std::exchange(line_is_shown_, false)) {
    say(kEraseLine);
  }
}

void ProgressMeter::counting(uint64_t files) {
  counted_ = Clock::now();
  if (is_due()) {
    show(fmt::format("listing: {} so far", count_of(files, "file")));
  }
}

void ProgressMeter::advanced(uint64_t done_bytes, uint64_t total_bytes) {
  if (done_bytes == 0 || !is_due()) {
    return;
  }
  const double rate = per_second(done_bytes, Clock::now() - counted_);
  // The first few bytes say nothing of the time that the rest will take.
  if (total_bytes < done_bytes || done_bytes < std::min(total_bytes, kMiB)) {
    show(fmt::format("{}: {} so far, {}/s", activity_, format_size(done_bytes),
                     format_size(static_cast<uint64_t>(rate))));
    return;
  }
  const Seconds left(static_cast<double>(total_bytes - done_bytes) / rate);
  show(fmt::format("{}: {} of {}, {}/s, {} left", activity_, format_size(done_bytes),
                   format_size(total_bytes), format_size(static_cast<uint64_t>(rate)),
                   format_duration(left)));
}

void ProgressMeter::warn(std::string_view message) {
  clear();
  say(fmt::format("stokefs: warning: {}\n", message));
}

std::string ProgressMeter::finish(uint64_t files, uint64_t bytes) {
  clear();
  const Seconds time = Clock::now() - started_;
  return fmt::format("{}, {} in {} ({}/s)", count_of(files, "file"), format_size(bytes),
                     format_duration(time),
                     format_size(static_cast<uint64_t>(per_second(bytes, time))));
}

}  // namespace stokefs::cli
