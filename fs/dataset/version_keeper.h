// Decides which version a dataset's name stands for, for whoever looks it up: a job keeps the one
// that it first read until it stages another. Belongs to the cluster's loop.
//
// The kernel has one entry for a name, whoever asks. So while jobs differ, it may not keep the
// entry at all, and each path through the name costs a request.
#pragma once

#include "client/cluster.h"
#include "client/job_identity.h"
#include "client/use_reporter.h"
#include "core/work_pool.h"
#include "fs/dataset/top_level.h"
#include "fs/fuse/shared_state.h"

namespace stokefs {

// How long the kernel may believe what it is told of the mount's top.
constexpr Duration kTopEntryTime = 500ms;

class VersionKeeper {
 public:
  struct Choice {
    Id version;  // Empty if the name has gone.
    Duration name_lasts{};
  };

  // `on_catalog` has the top level adopt the cluster's.
  VersionKeeper(Cluster& cluster, SharedState& shared, const TopLevel& top, UseReporter& use,
                Duration patience, Action on_catalog);

  // After the top level has adopted one.
  void on_catalog();

  // The name has no number. It waits for the cluster only for a Slurm job that is new here.
  void choose(pid_t caller, const std::string& name, const std::function<void(Choice)>& done);

  // What choose() has given the caller's job, or else the newest. Null if there is none.
  [[nodiscard]] const wire::VersionInfoData* peek(pid_t caller, const std::string& name) const;

 private:
  using Group = std::pair<pid_t, pid_t>;  // A session, and a process group in it.

  [[nodiscard]] std::span<KeptVersion> all_kept() const;
  [[nodiscard]] const wire::VersionInfoData* version_of(const KeptVersion& kept) const;
  [[nodiscard]] const wire::VersionInfoData* kept_by(const JobIdentity& job,
                                                     const std::string& name) const;
  [[nodiscard]] const wire::VersionInfoData* first_for(const JobIdentity& job,
                                                       const wire::VersionInfoData& newest) const;
  void choose_for(const JobIdentity& job, const std::string& name,
                  const std::function<void(Choice)>& done);
  Choice keep(const JobIdentity& job, const std::string& name, const Id& proposed);
  void record(const JobIdentity& job, const wire::VersionInfoData& version);
  Duration entry_time(const wire::VersionInfoData& version);
  void sweep();

  Cluster& cluster_;
  SharedState& shared_;
  const TopLevel& top_;
  UseReporter& use_;
  Duration patience_;
  Action on_fetched_catalog_;
  std::map<Group, JobIdentity> jobs_;

  // While the kernel keeps a name, jobs can read a version unseen. Since the machine's start.
  std::map<Id, Duration> unwatched_until_;
  Deadline watched_up_to_;  // Runs ahead of the clock with each lookup that is not kept.

  Timer next_sweep_;
  WorkPool identifier_;
  Lifetime lifetime_;
};

}  // namespace stokefs
