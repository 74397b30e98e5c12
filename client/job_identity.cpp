#include "client/job_identity.h"

#include <unistd.h>

#include <csignal>
#include <ctime>

#include "core/file.h"
#include "core/hash.h"
#include "core/text.h"

namespace stokefs {
namespace {

// Fields of /proc/PID/stat, counted from the one after the name.
constexpr size_t kTerminalField = 4;
constexpr size_t kStartField = 19;

std::string proc_file(pid_t pid, std::string_view name) {
  const auto text = read_small_file(fmt::format("/proc/{}/{}", pid, name));
  return text ? *text : "";
}

std::optional<int64_t> stat_field(pid_t pid, size_t number) {
  const std::string text = proc_file(pid, "stat");
  const auto fields = split(std::string_view(text).substr(text.rfind(')') + 1), ' ');
  return number < fields.size() ? parse_number<int64_t>(fields[number]) : std::nullopt;
}

void find_slurm_job(pid_t pid, JobIdentity& job) {
  const std::string environment = proc_file(pid, "environ");
  const auto value_of = [&](std::string_view start) {
    for (const std::string_view entry : split(environment, '\0')) {
      if (entry.starts_with(start)) {
        return entry.substr(start.size());
      }
    }
    return std::string_view();
  };
  const std::string_view number = value_of("SLURM_JOB_ID=");
  const std::string status = number.empty() ? "" : proc_file(pid, "status");
  if (const auto user = parse_number<uid_t>(labelled_value(status, "Uid:"))) {
    job.slurm = slurm_job_name(value_of("SLURM_CLUSTER_NAME="), number, *user) + " mounts";
    // Slurm says so since 23.02.
    job.ends_unix_s = parse_number<int64_t>(value_of("SLURM_JOB_END_TIME=")).value_or(INT64_MAX);
  }
}

bool is_interactive_shell(pid_t pid) {
  constexpr uint64_t kStopSignals = (1ULL << (SIGTSTP - 1U)) | (1ULL << (SIGTTOU - 1U));
  const std::string status = proc_file(pid, "status");
  const uint64_t ignored =
      parse_number<uint64_t>(labelled_value(status, "SigIgn:"), 16).value_or(0);
  return (ignored & kStopSignals) == kStopSignals;
}

}  // namespace

JobIdentity JobIdentity::of(pid_t pid) {
  JobIdentity job{.session = pid > 0 ? getsid(pid) : -1};
  if (job.session < 0) {
    return {};
  }
  find_slurm_job(pid, job);
  job.group = stat_field(pid, kTerminalField).value_or(0) != 0 ? getpgid(pid) : 0;
  const pid_t leader = job.group != 0 ? job.group : job.session;
  const int64_t ticks =
      stat_field(leader, kStartField).value_or(stat_field(pid, kStartField).value_or(0));
  job.began = ticks * (Duration(1s) / sysconf(_SC_CLK_TCK));
  if (job.group != 0 && is_interactive_shell(leader)) {
    return job;
  }
  const auto boot = read_small_file("/proc/sys/kernel/random/boot_id");
  job.key.high = Hasher().add(boot ? *boot : "").add(job.session).add(job.group).result().low;
  job.key.low = job.slurm.empty() ? job.key.high : hash_of(bytes_of(job.slurm)).low;
  return job;
}

std::string slurm_job_name(std::string_view cluster, std::string_view number, uid_t user) {
  return fmt::format("{} {} {}", cluster, number, user);
}

Duration time_since_boot() {
  timespec now{};
  std::ignore = clock_gettime(CLOCK_BOOTTIME, &now);
  return (now.tv_sec * 1s) + (now.tv_nsec * 1ns);
}

bool RunningJobs::has(pid_t session, pid_t group) {
  if (group > 1) {
    return kill(-group, 0) == 0 || errno == EPERM;
  }
  if (session == 0 || getsid(session) == session) {  // 0 is one that began outside this namespace.
    return true;
  }
  if (!sessions_) {
    const auto names = list_directory(Path("/proc"));
    if (!names) {
      return true;
    }
    sessions_.emplace();
    for (const std::string& name : *names) {
      if (const auto pid = parse_number<pid_t>(name)) {
        sessions_->insert(getsid(*pid));
      }
    }
  }
  return sessions_->contains(session);
}

}  // namespace stokefs
