#include "fs/dataset/version_keeper.h"

#include <unistd.h>

#include <algorithm>

#include "core/hash.h"
#include "core/log.h"

namespace stokefs {
namespace {

constexpr Duration kJobSweepInterval = 1s;
constexpr size_t kIdentifierThreads = 4;

// A job is known only by its lookups. So the kernel keeps a name only beyond 32 of those at a time,
// or 10 a second.
constexpr Duration kTimePerWatchedLookup = 100ms;
constexpr Duration kWatchedBurst = 32 * kTimePerWatchedLookup;

uint64_t name_hash(const std::string& name) {
  return hash_of(bytes_of(name)).low;
}

bool was_staged_by(const wire::VersionInfoData& version, uint64_t job) {
  return job == version.stager.low || job == version.stager.high;
}

}  // namespace

VersionKeeper::VersionKeeper(Cluster& cluster, SharedState& shared, const TopLevel& top,
                             UseReporter& use, Duration patience, Action on_catalog)
    : cluster_(cluster),
      shared_(shared),
      top_(top),
      use_(use),
      patience_(patience),
      on_fetched_catalog_(std::move(on_catalog)),
      next_sweep_(cluster.loop()),
      identifier_(cluster.loop(), kIdentifierThreads) {
  next_sweep_.start(kJobSweepInterval, [this] { sweep(); });
}

// A job that has staged must not fall back to its old version when another stages too.
void VersionKeeper::on_catalog() {
  for (KeptVersion& kept : all_kept()) {
    const wire::VersionInfoData* version = version_of(kept);
    if (version == nullptr) {
      continue;
    }
    if (const auto slot = shared_.slot_of(version->id)) {
      kept.slot = *slot;
    }
  }
  for (auto& [id, until] : unwatched_until_) {
    const wire::VersionInfoData* version = top_.find(id);
    if (version != nullptr && version != top_.find(version->name)) {
      until = std::min(until, time_since_boot());  // The kernel is told to forget the name.
    }
  }
}

std::span<KeptVersion> VersionKeeper::all_kept() const {
  return std::span(shared_.kept).first(shared_.kept_count);
}

// Null if it has been removed.
const wire::VersionInfoData* VersionKeeper::version_of(const KeptVersion& kept) const {
  const wire::VersionInfoData* version = top_.find(shared_.version_in(kept.slot));
  const wire::VersionInfoData* newest = version == nullptr ? nullptr : top_.find(version->name);
  return newest != nullptr && was_staged_by(*newest, kept.job) ? newest : version;
}

const wire::VersionInfoData* VersionKeeper::kept_by(const JobIdentity& job,
                                                    const std::string& name) const {
  const uint64_t hash = name_hash(name);
  for (const KeptVersion& kept : all_kept()) {
    if (kept.job == job.key.low && kept.name == hash) {
      return version_of(kept);
    }
  }
  return nullptr;
}

const wire::VersionInfoData* VersionKeeper::peek(pid_t caller, const std::string& name) const {
  const auto job = jobs_.find({getsid(caller), getpgid(caller)});
  const wire::VersionInfoData* kept = job == jobs_.end() ? nullptr : kept_by(job->second, name);
  return kept != nullptr ? kept : top_.find(name);
}

// One that may have been reading another job's version unseen goes on with that.
const wire::VersionInfoData* VersionKeeper::first_for(const JobIdentity& job,
                                                      const wire::VersionInfoData& newest) const {
  const wire::VersionInfoData* first = &newest;
  for (const KeptVersion& kept : all_kept()) {
    const wire::VersionInfoData* version = version_of(kept);
    if (version == nullptr || version->name != newest.name || version->number >= first->number) {
      continue;
    }
    const auto until = unwatched_until_.find(version->id);
    if (until != unwatched_until_.end() && job.began < until->second) {
      first = version;
    }
  }
  return first;
}

void VersionKeeper::choose(pid_t caller, const std::string& name,
                           const std::function<void(Choice)>& done) {
  const Group group{getsid(caller), getpgid(caller)};
  if (caller <= 0 || group.first < 0) {
    choose_for({}, name, done);
  } else if (const auto known = jobs_.find(group); known != jobs_.end()) {
    choose_for(known->second, name, done);
  } else {
    identifier_.submit<JobIdentity>([caller] { return Result(JobIdentity::of(caller)); },
                                    [=, this](const Result<JobIdentity>& job) {
                                      if (job->began != Duration()) {
                                        jobs_[group] = *job;
                                      }
                                      choose_for(*job, name, done);
                                    });
  }
}

void VersionKeeper::choose_for(const JobIdentity& job, const std::string& name,
                               const std::function<void(Choice)>& done) {
  const wire::VersionInfoData* newest = top_.find(name);
  if (newest == nullptr || job.key.empty() || was_staged_by(*newest, job.key.low) ||
      kept_by(job, name) != nullptr) {
    done(keep(job, name, {}));
    return;
  }
  const Id proposed = first_for(job, *newest)->id;
  if (job.slurm.empty()) {
    done(keep(job, name, proposed));
    return;
  }
  cluster_.meta().call(
      meta_rpc::kAgree,
      {.job = job.slurm, .name = name, .version = proposed, .kept_until_unix_s = job.ends_unix_s},
      Clock::now() + patience_, lifetime_.guard([=, this](const auto& agreed) {
        if (!agreed) {
          log::warning("the job {} may read another version of {} here than on its other nodes: {}",
                       job.slurm, name, agreed.error().message);
          done(keep(job, name, proposed));
        } else if (const Id version = agreed->body.version; top_.find(version) != nullptr) {
          done(keep(job, name, version));
        } else {
          cluster_.watcher().fetch(patience_, lifetime_.guard([=, this](const Result<void>&) {
            on_fetched_catalog_();
            done(keep(job, name, version));
          }));
        }
      }));
}

VersionKeeper::Choice VersionKeeper::keep(const JobIdentity& job, const std::string& name,
                                          const Id& proposed) {
  for (const auto* version : {kept_by(job, name), top_.find(proposed), top_.find(name)}) {
    if (version != nullptr) {
      record(job, *version);
      return {.version = version->id, .name_lasts = entry_time(*version)};
    }
  }
  return {};
}

// A Slurm job may have several sessions here, and has a record for each.
void VersionKeeper::record(const JobIdentity& job, const wire::VersionInfoData& version) {
  const auto slot = shared_.slot_of(version.id);
  if (job.key.empty() || !slot) {
    return;
  }
  const KeptVersion own{job.key.low, name_hash(version.name), *slot, job.session, job.group};
  bool is_recorded = false;
  for (KeptVersion& kept : all_kept()) {
    if (kept.job == own.job && kept.name == own.name) {
      kept.slot = own.slot;
      is_recorded = is_recorded || (kept.session == own.session && kept.group == own.group);
    }
  }
  if (!is_recorded && shared_.kept_count < shared_.kept.size()) {
    shared_.kept.at(shared_.kept_count) = own;
    ++shared_.kept_count;
  }
}

Duration VersionKeeper::entry_time(const wire::VersionInfoData& version) {
  const wire::VersionInfoData* newest = top_.find(version.name);
  const uint64_t hash = name_hash(version.name);
  if (std::ranges::any_of(all_kept(), [&](const KeptVersion& kept) {
        return kept.name == hash && version_of(kept) != nullptr && version_of(kept) != newest;
      })) {
    return {};
  }
  if (std::time(nullptr) < top_.older_kept_until_unix_s(version.name)) {
    return {};  // That job may arrive here at any moment.
  }
  const Deadline now = Clock::now();
  if (watched_up_to_ < now + kWatchedBurst) {
    watched_up_to_ = std::max(watched_up_to_, now) + kTimePerWatchedLookup;
    return {};
  }
  unwatched_until_[version.id] = time_since_boot() + kTopEntryTime;
  return kTopEntryTime;
}

void VersionKeeper::sweep() {
  RunningJobs running;
  std::erase_if(
      jobs_, [&](const auto& each) { return !running.has(each.first.first, each.first.second); });
  std::erase_if(unwatched_until_,
                [this](const auto& each) { return top_.find(each.first) == nullptr; });
  for (size_t i = shared_.kept_count; i-- > 0;) {
    KeptVersion& kept = shared_.kept.at(i);
    const wire::VersionInfoData* version = version_of(kept);
    if (version == nullptr || !running.has(kept.session, kept.group)) {
      kept = all_kept().back();
      --shared_.kept_count;
    } else if (version != top_.find(version->name)) {
      use_.touch(version->id);
    }
  }
  next_sweep_.start(kJobSweepInterval, [this] { sweep(); });
}

}  // namespace stokefs
