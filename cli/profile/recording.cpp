#include "cli/profile/recording.h"

#include "core/text.h"

namespace stokefs::observe {
namespace {

constexpr Duration kFirstInterval = 100ms;
constexpr Duration kLongestPause = 5s;  // The mount forgets a watcher that is silent for long.
constexpr size_t kMaxPoints = 400;

std::optional<uint64_t> bytes_read_by_family() {
  const auto counts = read_small_file("/proc/self/io");
  return counts ? parse_number<uint64_t>(labelled_value(*counts, "rchar:")) : std::nullopt;
}

}  // namespace

Result<std::unique_ptr<Recorder>> Recorder::start(Watcher watcher) {
  SampleData first = TRY(watcher.sample(Wish::counts_and_note_files));
  auto loop = TRY(EventLoop::create_epoll());
  return std::unique_ptr<Recorder>(
      new Recorder(std::move(watcher), std::move(first), std::move(loop)));
}

Recorder::Recorder(Watcher watcher, SampleData first, std::unique_ptr<EventLoop> loop)
    : watcher_(std::move(watcher)),
      first_(std::move(first)),
      read_before_(bytes_read_by_family()),
      interval_(kFirstInterval),
      loop_(std::move(loop)),
      timer_(*loop_) {
  timer_.start(interval_, [this] { tick(); });
  thread_.emplace(*loop_);
}

void Recorder::add_point(const SampleData& sample) {
  const RequestCounts requests = requests_between(first_, sample);
  points_.push_back({.seconds = std::chrono::duration<double>(Clock::now() - began_).count(),
                     .fetched_bytes = sample.fetched_bytes - first_.fetched_bytes,
                     .peer_fetched_bytes = sample.peer_fetched_bytes - first_.peer_fetched_bytes,
                     .requested_bytes = requests.of(RequestKind::read).bytes.sum,
                     .written_bytes = requests.of(RequestKind::write).bytes.sum,
                     .busy_ns = requests.busy_ns});
}

void Recorder::tick() {
  const auto sample = watcher_.sample(Wish::counts_and_note_files);
  if (sample && Clock::now() - began_ >= (points_.back().seconds * 1s) + interval_) {
    add_point(*sample);
  }
  if (points_.size() > kMaxPoints) {
    std::erase_if(points_, [odd = true](const auto&) mutable { return odd = !odd; });
    interval_ *= 2;
  }
  timer_.start(std::min(interval_, kLongestPause), [this] { tick(); });
}

Result<Recording> Recorder::finish() {
  thread_.reset();
  const auto read_after = bytes_read_by_family();
  const SampleData last = TRY(watcher_.sample(Wish::counts_and_files));
  // A last stretch that is very short would show a wild rate.
  if (points_.size() > 1 && Clock::now() - began_ < (points_.back().seconds * 1s) + interval_ / 2) {
    points_.pop_back();
  }
  add_point(last);
  const uint64_t restarts = last.worker_restarts - first_.worker_restarts;
  Recording recording{.is_volume = last.is_volume,
                      .seconds = points_.back().seconds,
                      .requests = requests_between(first_, last),
                      .fetched_bytes = last.fetched_bytes - first_.fetched_bytes,
                      .peer_fetched_bytes = last.peer_fetched_bytes - first_.peer_fetched_bytes,
                      .peer_served_bytes = last.peer_served_bytes - first_.peer_served_bytes,
                      .pushed_bytes = last.pushed_bytes - first_.pushed_bytes,
                      .cache_hit_bytes = last.cache_hit_bytes - first_.cache_hit_bytes,
                      .detours = last.detours - first_.detours,
                      .direct_bytes = last.direct_bytes - first_.direct_bytes,
                      .terminal_checks = last.terminal_checks - first_.terminal_checks,
                      .intercepted_bytes = last.intercepted_bytes - first_.intercepted_bytes,
                      .cpu_ns = last.cpu_ns - (restarts == 0 ? first_.cpu_ns : 0),
                      .worker_restarts = restarts,
                      .stores = stores_between(first_, last),
                      .files = last.files,
                      .points = points_};
  if (read_before_ && read_after) {
    recording.job_read_bytes = *read_after - *read_before_ + recording.intercepted_bytes;
  }
  return recording;
}

}  // namespace stokefs::observe
