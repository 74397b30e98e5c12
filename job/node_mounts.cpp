#include "job/node_mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "client/mount_table.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/polling.h"
#include "core/process.h"
#include "core/signals.h"
#include "core/text.h"
#include "job/bare_point.h"
#include "job/embedded.h"
#include "job/launch.h"
#include "job/sentinel.h"

namespace stokefs::job {
namespace {

constexpr Duration kExitTime = 5s;

// It has a limit, since some tasks may run another program, or want other mounts.
constexpr Duration kArrivalTime = 5s;

enum class Byte : uint8_t {
  turn,     // Held while joining or leaving.
  users,    // Shared by those who use the mounts. The keeper takes it to unmount.
  mounted,  // The keeper's, until it has unmounted.
  present,  // Shared by those who have joined and still run.
  kept      // Shared by keepers.
};

// The mounts serve all tasks, so they must not be bound to the first one's cores.
void unbind_from_cores() {
  cpu_set_t all;
  memset(&all, 0xFF, sizeof(all));
  sched_setaffinity(0, sizeof(all), &all);
}

Result<void> mount(const MountPlanData& plan, const std::string& point, const Words& shown) {
  Words words{"mount", "--cluster", plan.cluster_file};
  words.insert(words.end(), shown.begin(), shown.end());
  words.insert(words.end(), {"--", point});
  return run_own_command(words);
}

// What the command has left running must not keep it, nor a copy in another mount namespace.
void end_mount(const Path& point) {
  const auto mounted = find_mount(resolve_mount_point(point));
  if (!mounted || (unmount(point, false) && !is_running_as(mounted->daemon, "mount"))) {
    return;
  }
  log::warning("{} is still in use, and is being unmounted", quote(point.native()));
  if (is_running_as(mounted->daemon, "mount")) {
    kill(mounted->daemon, private_stop_signal());
  }
  poll_until([&] { return !is_running_as(mounted->daemon, "mount"); }, kExitTime);
  // A later run may have mounted there by now.
  if (const auto left = find_mount(mounted->point); left && left->daemon == mounted->daemon) {
    std::ignore = unmount(point, true);
  }
}

Path mark_of(const MountPlanData& plan, const std::string& rank) {
  return plan.own_directory + "/task-" + rank;
}

void remove_own_directory(const MountPlanData& plan, const std::vector<Path>& marks,
                          bool is_sealed) {
  for (const Path& mark : marks) {
    unlink(mark.c_str());
  }
  unlink(Sentinel::notice_in(plan.own_directory).c_str());
  if (plan.has_stable_point || Path(plan.point).parent_path() == plan.own_directory) {
    rmdir(plan.point.c_str());
  }
  if (!is_sealed && Path(plan.scratch_point).parent_path() == plan.own_directory) {
    rmdir(plan.scratch_point.c_str());
  }
  rmdir(plan.own_directory.c_str());
}

Result<void> mount_all(const MountPlanData& plan) {
  Words shown = plan.options;
  for (const std::string& dataset : plan.datasets) {
    shown.insert(shown.end(), {"--dataset", dataset});
  }
  if (!plan.writable.empty()) {
    shown.push_back("--writable=" + plan.writable);
  }
  TRY(mount(plan, plan.point, shown));
  if (plan.volume.empty()) {
    return {};
  }
  shown = {"--scratch", plan.volume};
  for (const std::string& option : plan.options) {
    if (!option.starts_with("--cache-") && !option.starts_with("--metrics") &&
        option != "--local-locks") {
      shown.push_back(option);
    }
  }
  auto mounted = mount(plan, plan.scratch_point, shown);
  if (!mounted) {
    end_mount(plan.point);
  }
  return mounted;
}

}  // namespace

// Bytes of one file, which is never removed, so that there is no race to remove it. They are POSIX
// locks: a child does not inherit them, and a death frees them.
class NodeMounts::Locks {
 public:
  Locks(Fd file, std::string_view share)
      : file_(std::move(file)),
        first_(static_cast<off_t>(hash_of(bytes_of(share)).low >> 8U << 3U)) {}

  Result<void> set(Byte byte, short type) const {
    const struct flock range = range_of(byte, type);
    return checked(TEMP_FAILURE_RETRY(fcntl(file_.get(), F_SETLKW, &range)),
                   "cannot lock the file of this node's runs");
  }

  void release(Byte byte) const { std::ignore = set(byte, F_UNLCK); }

  // How another process holds it.
  [[nodiscard]] short holding(Byte byte) const {
    struct flock range = range_of(byte, F_WRLCK);
    return fcntl(file_.get(), F_GETLK, &range) == 0 ? range.l_type : short{F_UNLCK};
  }

 private:
  [[nodiscard]] struct flock range_of(Byte byte, short type) const {
    return {.l_type = type, .l_start = first_ + static_cast<off_t>(byte), .l_len = 1};
  }

  Fd file_;
  off_t first_;
};

NodeMounts::NodeMounts(std::unique_ptr<Locks> locks, std::vector<Path> marks)
    : locks_(std::move(locks)),
      marks_(std::move(marks)),
      awaits_until_(Clock::now() + kArrivalTime) {}

Result<std::unique_ptr<NodeMounts>> NodeMounts::join(const MountPlanData& plan,
                                                     const Place& place) {
  std::vector<Path> marks;
  std::ranges::transform(place.ranks_on_node, std::back_inserter(marks),
                         [&](const std::string& rank) { return mark_of(plan, rank); });
  auto locks =
      std::make_unique<Locks>(TRY(open_file(TRY(runs_directory()) / "locks", O_RDWR | O_CREAT)),
                              mount_table_name() + plan.share);
  TRY(locks->set(Byte::turn, F_WRLCK));
  TRY(locks->set(Byte::users, F_RDLCK));
  if (locks->holding(Byte::mounted) == F_UNLCK) {
    TRY(run_in_background(TRY(default_mount_log()),
                          [&](const Action& ready) { return keep(plan, *locks, marks, ready); }));
  }
  // One that cannot be made costs only a wait.
  if (const Path own = mark_of(plan, place.rank); std::ranges::count(marks, own) != 0) {
    mkdir(plan.own_directory.c_str(), S_IRWXU);
    std::ignore = open_file(own, O_WRONLY | O_CREAT);
  }
  TRY(locks->set(Byte::present, F_RDLCK));
  locks->release(Byte::turn);
  return std::unique_ptr<NodeMounts>(new NodeMounts(std::move(locks), std::move(marks)));
}

Result<void> NodeMounts::keep(const MountPlanData& plan, const Locks& locks,
                              const std::vector<Path>& marks, const Action& ready) {
  setenv(kShelterVariable, "1", 1);
  BarePoint::blank_own_variables();
  unbind_from_cores();
  TRY(locks.set(Byte::kept, F_RDLCK));
  TRY(locks.set(Byte::mounted, F_WRLCK));
  if (auto vacated = BarePoint::check_vacated(plan); !vacated) {
    remove_own_directory(plan, marks, true);
    return vacated;
  }
  BarePoint bare(plan);
  if (auto mounted = mount_all(plan); !mounted) {
    remove_own_directory(plan, marks, false);
    return mounted;
  }
  ready();
  std::ignore = chdir("/");
  const auto drainer =
      plan.follows_drain
          ? Service::start({"drain", "--cluster", plan.cluster_file, "--follow", plan.volume},
                           TRY(default_mount_log()))
          : Error();
  std::vector<Result<Service>> loaders;
  loaders.reserve(plan.loads.size());
  for (const std::string& dataset : plan.loads) {
    loaders.push_back(Service::start({"load", "--cluster", plan.cluster_file, dataset},
                                     TRY(default_mount_log())));
  }
  TRY(locks.set(Byte::users, F_WRLCK));
  loaders.clear();
  const bool may_be_used =
      locks.holding(Byte::present) == F_UNLCK || (!plan.volume.empty() && bare.has_stragglers());
  bool is_left_in_place = false;
  if (!plan.volume.empty()) {
    if (may_be_used) {
      bare.seal();
      is_left_in_place = bare.stop_in_place();
    }
    if (!is_left_in_place) {
      end_mount(plan.scratch_point);
    }
  }
  end_mount(plan.point);
  remove_own_directory(plan, marks, may_be_used);
  locks.release(Byte::mounted);
  locks.release(Byte::users);
  if (is_left_in_place) {
    locks.release(Byte::kept);
    bare.await_and_detach();
  }
  poll_until([&] { return locks.holding(Byte::present) == F_UNLCK; }, 24h * 365);
  return {};
}

// Whoever stays longer does the waiting.
bool NodeMounts::is_anyone_awaited() const {
  return Clock::now() < awaits_until_ && locks_->holding(Byte::users) != F_RDLCK &&
         std::ranges::any_of(
             marks_, [](const Path& mark) { return access(mark.c_str(), F_OK) != 0; });
}

bool NodeMounts::leave(const std::function<bool()>& is_in_a_hurry) {
  if (!was_last_) {
    std::ignore = locks_->set(Byte::turn, F_WRLCK);
    while (is_anyone_awaited() && !is_in_a_hurry()) {
      locks_->release(Byte::turn);
      std::this_thread::sleep_for(20ms);
      std::ignore = locks_->set(Byte::turn, F_WRLCK);
    }
    locks_->release(Byte::users);
    was_last_ = locks_->holding(Byte::users) != F_RDLCK;
    if (*was_last_) {
      std::ignore = locks_->set(Byte::mounted, F_RDLCK);
      locks_->release(Byte::mounted);
    }
    locks_->release(Byte::turn);
  }
  return *was_last_;
}

void NodeMounts::abandon() {
  locks_->release(Byte::present);
}

NodeMounts::~NodeMounts() {
  const bool was_last = leave();
  locks_->release(Byte::present);
  // The end of a step kills what is left of it.
  poll_until(
      [&] {
        return !was_last || locks_->holding(Byte::kept) == F_UNLCK ||
               locks_->holding(Byte::users) == F_RDLCK;
      },
      kExitTime);
}

}  // namespace stokefs::job
