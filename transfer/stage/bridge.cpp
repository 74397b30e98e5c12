#include "transfer/stage/bridge.h"

namespace stokefs {
namespace {

constexpr Duration kTick = 100ms;

}  // namespace

Bridge::Bridge(Cluster& cluster, Halt& halt, Duration timeout, Progress& progress)
    : cluster_(cluster),
      halt_(halt),
      timeout_(timeout),
      progress_(progress),
      stop_(cluster.loop()),
      tick_(cluster.loop()) {}

Result<void> Bridge::run(const Crew::Task& work) {
  bool has_ended = false;
  const std::jthread thread([&] {
    std::ignore = halt_.note(run_caught(work));
    cluster_.loop().post([&has_ended] { has_ended = true; });
  });
  show_progress();
  cluster_.loop().run_until([&] {
    if (stop_.received() && !halt_.is_raised()) {
      halt_.raise(fail(Errc::interrupted, "it was interrupted"));
    }
    return has_ended;
  });
  if (!halt_.is_raised()) {
    show_progress();
  }
  tick_.cancel();
  return halt_.check();
}

void Bridge::post(Action action) {
  cluster_.loop().post([this, action = std::move(action)] {
    if (!halt_.is_raised()) {
      action();
    }
  });
}

void Bridge::warn(std::string message) {
  cluster_.loop().post([this, message = std::move(message)] { progress_.warn(message); });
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
