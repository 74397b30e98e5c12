#include "job/bare_point.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "client/mount_table.h"
#include "core/polling.h"
#include "core/process.h"
#include "core/signals.h"
#include "core/text.h"
#include "job/launch.h"

namespace stokefs::job {
namespace {

constexpr const char* kSealedName = "sealed";
constexpr const char* kPointVariable = "STOKEFS_SCRATCH";
constexpr const char* kJobVariable = "SLURM_JOB_ID";
constexpr Duration kDaemonExitTime = 10s;
constexpr Duration kStragglerExitTime = 1s;  // Helpers such as Python's resource tracker end soon.
constexpr Duration kTimeToVacate = 10s;
constexpr Duration kPauseBetweenLooks = 200ms;
constexpr int kMostOtherDescriptors = 4;  // Among those with a run's variables.

// The sticky bit tells ours from a directory that its owner has made read-only.
constexpr mode_t kSealBits = S_ISVTX | S_IWUSR;

// A process that has been told to save at a point.
struct Saver {
  pid_t process = 0;
  Path entry;  // In /proc.
  std::string run;
  std::string slurm_job;
  size_t depth = 0;  // One more for each run whose variables it has open.
};

// The value of each run in this Slurm job begins so.
std::string run_prefix() {
  const char* job = std::getenv(kJobVariable);
  return job == nullptr ? "" : fmt::format("{}.", job);
}

std::string value_in(const std::vector<std::string_view>& variables, std::string_view name) {
  const std::string prefix = std::string(name) + "=";
  const auto found = std::ranges::find_if(
      variables, [&](std::string_view each) { return each.starts_with(prefix); });
  return found == variables.end() ? "" : std::string(found->substr(prefix.size()));
}

// Its environment, and the copies of some of it that runs have left open. Any other file that has
// such a descriptor's number is not opened.
std::vector<std::string> environments_of(const Path& entry) {
  const Path kept_name = fmt::format("/memfd:{} (deleted)", kVariablesFileName);
  std::vector<Path> files{entry / "environ"};
  for (int number = kVariablesDescriptor, others = 0; others <= kMostOtherDescriptors; ++number) {
    const Path kept = entry / "fd" / std::to_string(number);
    if (std::error_code none; std::filesystem::read_symlink(kept, none) == kept_name) {
      files.push_back(kept);
    } else {
      ++others;
    }
  }
  std::vector<std::string> environments;
  for (const Path& file : files) {
    if (const auto text = read_small_file(file)) {
      environments.push_back(*text);
    }
  }
  return environments;
}

// Two runs may name one point in two ways. Another's path is not followed, since that could hang.
Result<std::vector<Saver>> savers_at(const Path& point) {
  const std::string resolved = ":" + resolve_mount_point(point).native();
  std::vector<Saver> savers;
  for (const std::string& name : TRY(list_directory(Path("/proc")))) {
    const auto process = parse_number<pid_t>(name);
    if (!process) {
      continue;
    }
    const Path entry = Path("/proc") / name;
    const std::vector<std::string> environments = environments_of(entry);
    for (const std::string& environment : environments) {
      const auto variables = split(environment, '\0');
      const std::string run = value_in(variables, kRunVariable);
      if (value_in(variables, kPointVariable) == point.native() || run.ends_with(resolved)) {
        savers.emplace_back(*process, entry, run, value_in(variables, kJobVariable),
                            environments.size());
      }
    }
  }
  return savers;
}

bool is_still_wanted(const Path& point) {
  const auto savers = savers_at(point);
  return !savers || !savers->empty();
}

// In another container, the same path may be another place.
bool shares_point(const Saver& saver, const Path& point) {
  std::error_code unseen;
  return std::filesystem::equivalent(saver.entry / "ns/mnt", "/proc/self/ns/mnt", unseen) ||
         std::filesystem::equivalent(saver.entry / "root" / point.relative_path(), point, unseen);
}

bool is_successor_at(const Path& point) {
  const auto savers = savers_at(point);
  const std::set<pid_t> lineage = lineage_of(getpid());
  return savers && std::ranges::any_of(*savers, [&](const Saver& saver) {
           return lineage.contains(saver.process);
         });
}

// A run passes its variables on to any successor that its command starts. These are the processes
// of such runs, this one among them, and their ancestors.
std::vector<Saver> starters_among(std::vector<Saver> savers) {
  std::set<pid_t> starters = lineage_of(getpid());
  for (const Saver& saver : savers) {
    if (is_running_as(saver.process, "run")) {
      starters.merge(lineage_of(saver.process));
    }
  }
  std::erase_if(savers, [&](const Saver& saver) { return !starters.contains(saver.process); });
  return savers;
}

// Whether it only serves to start a successor: as part of its script, or of a newer Slurm job. A
// successor's command has one run more, and may well save here.
bool serves_successor(const Saver& saver, const std::vector<Saver>& starters) {
  const char* job = std::getenv(kJobVariable);
  const bool is_of_newer_job =
      job != nullptr && saver.slurm_job == job && !saver.run.starts_with(run_prefix());
  const std::set<pid_t> lineage = lineage_of(saver.process);
  return std::ranges::any_of(starters, [&](const Saver& starter) {
    return starter.run == saver.run && saver.depth <= starter.depth &&
           (is_of_newer_job || lineage.contains(starter.process));
  });
}

std::optional<Saver> find_earlier_saver(const Path& point) {
  const auto savers = savers_at(point);
  if (!savers) {
    return std::nullopt;
  }
  const std::vector<Saver> starters = starters_among(*savers);
  for (const Saver& saver : *savers) {
    if (!saver.run.empty() && !serves_successor(saver, starters) && shares_point(saver, point)) {
      return saver;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string BarePoint::new_run_value(const MountPlanData& plan) {
  const Path point = plan.volume.empty() ? Path() : resolve_mount_point(plan.scratch_point);
  return fmt::format("{}{}:{}", run_prefix(), Id::random().hex(), point.native());
}

std::vector<std::string> BarePoint::saver_variables(const MountPlanData& plan,
                                                    const std::string& run) {
  const char* job = std::getenv(kJobVariable);
  return {fmt::format("{}={}", kPointVariable, plan.scratch_point),
          fmt::format("{}={}", kRunVariable, run),
          fmt::format("{}={}", kJobVariable, job == nullptr ? "" : job)};
}

// unsetenv() would not change what /proc shows.
void BarePoint::blank_own_variables() {
  for (const char* name : {kPointVariable, kRunVariable}) {
    if (char* value = std::getenv(name)) {
      std::fill_n(value, std::strlen(value), '\0');
    }
  }
}

// Where another run still has its mount, mounting tells of that. One whose command has started this
// one may be about to end.
Result<void> BarePoint::check_vacated(const MountPlanData& plan) {
  const auto is_unmounted = [&] {
    const auto mounted = find_mount(resolve_mount_point(plan.scratch_point));
    return !mounted || is_dead(*mounted);
  };
  if (plan.volume.empty()) {
    return {};
  }
  if (!is_unmounted() && is_successor_at(plan.scratch_point)) {
    poll_until(is_unmounted, kTimeToVacate);
  }
  if (!is_unmounted()) {
    return {};
  }
  std::optional<Saver> left;
  const auto is_vacated = [&] {
    left = find_earlier_saver(plan.scratch_point);
    return !left;
  };
  if (poll_until(is_vacated, kTimeToVacate) || !left) {
    return {};
  }
  const auto program = read_small_file(left->entry / "comm");
  return fail(Errc::busy,
              "an earlier run has left process {} ({}), which could save into this run's volume at "
              "{}.\nEnd that process, or choose another --scratch-mount.",
              left->process, quote(program ? program->substr(0, program->find('\n')) : ""),
              quote(plan.scratch_point));
}

BarePoint::BarePoint(const MountPlanData& plan) : point_(plan.scratch_point) {
  if (plan.volume.empty()) {
    return;
  }
  if (Path(plan.scratch_point).parent_path() == plan.own_directory) {
    mark_ = Path(plan.own_directory) / kSealedName;
    unlink(mark_.c_str());
  }
  if (const auto left = find_mount(resolve_mount_point(plan.scratch_point));
      left && is_dead(*left)) {
    std::ignore = detach(left->point);
  }
  std::error_code mounting_tells;
  std::filesystem::create_directories(plan.scratch_point, mounting_tells);
  directory_ = Fd(open(plan.scratch_point.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (struct stat status{};
      fstat(directory_.get(), &status) == 0 && (status.st_mode & kSealBits) == S_ISVTX) {
    fchmod(directory_.get(), (status.st_mode & ALLPERMS) ^ kSealBits);
  }
}

bool BarePoint::has_stragglers() const {
  return !poll_until([this] { return !is_still_wanted(point_); }, kStragglerExitTime);
}

void BarePoint::seal() const {
  if (struct stat status{}; fstat(directory_.get(), &status) == 0) {
    fchmod(directory_.get(), (status.st_mode & ALLPERMS & ~kSealBits) | S_ISVTX);
  }
  if (!mark_.empty()) {
    std::ignore = open_file(mark_, O_WRONLY | O_CREAT);
  }
}

bool BarePoint::stop_in_place() {
  const auto mounted = find_mount(resolve_mount_point(point_));
  if (geteuid() != 0 || !mounted || !is_still_wanted(point_)) {
    return false;
  }
  const auto has_ended = [&] { return !is_running_as(mounted->daemon, "mount"); };
  if (!has_ended()) {
    kill(mounted->daemon, private_stop_signal());
  }
  stopped_ = poll_until(has_ended, kDaemonExitTime) ? mounted->daemon : 0;
  return stopped_ != 0;
}

void BarePoint::await_and_detach() const {
  const Path point = resolve_mount_point(point_);
  for (auto left = find_mount(point); left && left->daemon == stopped_; left = find_mount(point)) {
    if (!is_still_wanted(point_)) {
      std::ignore = detach(point);
      return;
    }
    std::this_thread::sleep_for(kPauseBetweenLooks);
  }
}

// Nothing here descends, since a mount may have come back.
void BarePoint::clear_away(const Path& own_directory) {
  const Path point = own_directory / "scratch";
  if (access((own_directory / kSealedName).c_str(), F_OK) != 0 || is_still_wanted(point)) {
    return;
  }
  if (const auto left = find_mount(resolve_mount_point(point)); left && is_dead(*left)) {
    std::ignore = detach(left->point);
  }
  if (rmdir(point.c_str()) == 0) {
    unlink((own_directory / kSealedName).c_str());
    rmdir(own_directory.c_str());
  }
}

}  // namespace stokefs::job
