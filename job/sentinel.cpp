#include "job/sentinel.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/process.h"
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
  auto input = Pipe::open();
  if ((!place.ranks_on_node.empty() && place.ranks_on_node.front() != place.rank) || !input) {
    return;
  }
  lifeline_ = std::move(input->writing);
  const Fd nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  Launch launch = helper_step(
      1, {"--nodelist=" + place.node, "--mem=0", "--gres=none", "sh", "-c", kIdleScript}, relay,
      nowhere.get());
  launch.input = input->reading.get();
  if (auto started = start_child(launch)) {
    srun_ = std::move(*started);
  }
}

Sentinel::~Sentinel() {
  lifeline_ = Fd();
  if (srun_) {
    srun_->wait_for(kSentinelExitTime);
  }
}

bool Sentinel::has_heard() {
  if (srun_ && srun_->status() == kSignalled + SIGTERM) {
    std::ignore = open_file(notice_, O_WRONLY | O_CREAT);
    return true;
  }
  return !notice_.empty() && access(notice_.c_str(), F_OK) == 0;
}

}  // namespace stokefs::job
