#include "job/sentinel.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "job/helper_step.h"

namespace stokefs::job {
namespace {

constexpr Duration kSentinelExitTime = 3s;
constexpr const char* kIdleScript = "trap '' HUP INT QUIT USR1 USR2 ALRM XCPU; exec cat";

// A task whose leader dies of the signal is killed at once, and has no use for a notice.
bool needs_sentinel(const Place& place) {
  if (place.job.empty() || !place.is_on_its_node) {
    return false;
  }
  return place.step.empty() || (place.leader != getpid() && outlives_sigterm(place.leader));
}

}  // namespace

Sentinel::Sentinel(const Place& place, const Path& own_directory, const Relay& relay) {
  if (!needs_sentinel(place)) {
    return;
  }
  notice_ = notice_in(own_directory);
  std::array<int, 2> ends{};
  if ((!place.ranks_on_node.empty() && place.ranks_on_node.front() != place.rank) ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    return;
  }
  const Fd input(ends[0]);
  lifeline_ = Fd(ends[1]);
  const Fd nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  Launch launch = helper_step(
      1, {"--nodelist=" + place.node, "--mem=0", "--gres=none", "sh", "-c", kIdleScript}, relay,
      nowhere.get());
  launch.input = input.get();
  if (auto started = Child::start(launch)) {
    srun_ = std::move(*started);
  }
}

Sentinel::~Sentinel() {
  lifeline_ = Fd();
  poll_until([this] { return !srun_ || srun_->status().has_value(); }, kSentinelExitTime);
}

bool Sentinel::has_heard() {
  if (srun_ && srun_->status() == kSignalled + SIGTERM) {
    std::ignore = open_file(notice_, O_WRONLY | O_CREAT);
    return true;
  }
  return !notice_.empty() && access(notice_.c_str(), F_OK) == 0;
}

}  // namespace stokefs::job
