#include "transfer/stage/bridge.h"

#include <thread>

namespace stokefs {
namespace {

constexpr Duration kTick = 100ms;

}  // namespace

Bridge::Bridge(Cluster& cluster, CancelToken& cancel_token, Duration timeout, Progress& progress)
    : cluster_(cluster),
      cancel_token_(cancel_token),
      timeout_(timeout),
      progress_(progress),
      stop_(cluster.loop(), &cancel_token),
      tick_(cluster.loop()) {}

Result<void> Bridge::run(const TaskGroup::Task& work) {
  bool has_ended = false;
  const std::jthread thread([&] {
    std::ignore = cancel_token_.note(run_caught(work));
    cluster_.loop().post([&has_ended] { has_ended = true; });
  });
  show_progress();
  cluster_.loop().run_until([&] { return has_ended; });
  if (!cancel_token_.is_cancelled()) {
    show_progress();
  }
  tick_.cancel();
  return cancel_token_.check();
}

void Bridge::post(Action action) {
  cluster_.loop().post(lifetime_.guard([this, action = std::move(action)] {
    if (!cancel_token_.is_cancelled()) {
      action();
    }
  }));
}

void Bridge::warn(std::string message) {
  cluster_.loop().post(
      lifetime_.guard([this, message = std::move(message)] { progress_.warn(message); }));
}

void Bridge::show_progress() {
  const uint64_t done = done_bytes_;
  const uint64_t files = files_;
  if (std::exchange(shown_, done + files) != done + files) {
    done > 0 ? progress_.advanced(done, total_bytes_) : progress_.counting(files);
  }
  tick_.start(kTick, [this] { show_progress(); });
}

}  // namespace stokefs
