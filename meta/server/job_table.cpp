#include "meta/server/job_table.h"

#include "core/hash.h"
#include "core/share.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr Duration kClaimTime = 10s;
constexpr Duration kFailureTime = 60s;
constexpr Duration kSweepInterval = 1h;
constexpr Duration kRememberedFor = 30 * 24h;
constexpr Duration kKeptMargin = 1h;  // Jobs overrun their limits, and clocks differ.
constexpr size_t kJobsPerSweepStep = 4096;
constexpr size_t kMaxClaims = 4096;
constexpr size_t kMaxTextBytes = 4096;

}  // namespace

Result<wire::JobVersionData> JobTable::agree(const wire::JobRequestData& request, const Id& grant) {
  const wire::JobVersionData agreed = TRY(choose(request, grant));
  if (const wire::VersionInfoData* version = versions_.find(agreed.version)) {
    TRY(mark_kept(*version, request.kept_until_unix_s));
  }
  return agreed;
}

Result<void> JobTable::mark_kept(wire::VersionInfoData version, int64_t until_unix_s) {
  const int64_t until = std::min(until_unix_s, std::time(nullptr) + (kRememberedFor / 1s));
  if (until <= version.kept_until_unix_s) {
    return {};
  }
  version.kept_until_unix_s = until + (kKeptMargin / 1s);
  TRY(versions_.amend(version, Durability::synced));
  // It matters only once there is a newer version, and publishing one tells the mounts anyway.
  if (std::ranges::any_of(versions_.published(), [&](const wire::VersionInfoData& other) {
        return other.name == version.name && other.number > version.number;
      })) {
    on_change_();
  }
  return {};
}

Result<wire::JobVersionData> JobTable::choose(const wire::JobRequestData& request,
                                              const Id& grant) {
  const std::string key =
      key_of(Table::job, grant, Hasher().add(request.job).add(request.name).result());
  if (request.staged_number != 0) {
    const VersionName staged{.name = request.name, .number = request.staged_number};
    return keep(key, TRY(staged.find(versions_.published())).id, Durability::synced);
  }
  if (const auto agreed = TRY(database_.find<wire::JobVersionData>(key))) {
    if (versions_.find(agreed->version) != nullptr) {
      return keep(key, agreed->version, Durability::lazy);
    }
    if (request.claimant.empty()) {
      return fail(Errc::stale, "the version of {} that this job began with has been removed",
                  quote(request.name));
    }
  }
  if (request.version.empty()) {
    return claim(key, request, grant);
  }
  const wire::VersionInfoData* proposed = versions_.find(request.version);
  if (proposed == nullptr || proposed->name != request.name) {
    return fail(Errc::stale, "the version has been removed");
  }
  claims_.erase(key);
  return keep(key, request.version, Durability::synced);
}

Result<wire::JobVersionData> JobTable::keep(const std::string& key, const Id& version,
                                            Durability durability) {
  const wire::JobVersionData record{.version = version, .asked_unix_s = std::time(nullptr)};
  TRY(database_.put(key, encode(record), durability));
  return record;
}

Result<wire::JobVersionData> JobTable::claim(const std::string& key,
                                             const wire::JobRequestData& request, const Id& grant) {
  const Deadline now = Clock::now();
  std::erase_if(claims_, [now](const auto& each) { return each.second.ends <= now; });
  if (request.claimant.empty()) {
    return wire::JobVersionData();
  }
  if (const auto held = claims_.find(key); held == claims_.end()) {
    const auto own = std::ranges::count_if(claims_, [&](const auto& each) {
      return !grant.empty() && each.first.starts_with(key_of(Table::job, grant));
    });
    if (!has_share_left(own, claims_.size(), kMaxClaims)) {
      return fail(Errc::unavailable, "{} jobs are already staging", claims_.size());
    }
  } else if (held->second.claimant != request.claimant) {
    if (held->second.failure.empty()) {
      return wire::JobVersionData();
    }
    if (!request.step.empty() && held->second.step == request.step) {
      return Error{Errc::io, held->second.failure};
    }
  }
  claims_[key] = {request.claimant, now + (request.failure.empty() ? kClaimTime : kFailureTime),
                  request.step.substr(0, kMaxTextBytes), request.failure.substr(0, kMaxTextBytes)};
  return wire::JobVersionData{.is_claimant = true};
}

Result<void> JobTable::tick() {
  if (Clock::now() < next_sweep_) {
    return {};
  }
  Batch batch;
  std::string last;
  TRY(database_.scan(
      key_of(Table::job),
      [&](std::string_view key, const std::string& value) -> Result<void> {
        last = key;
        if (TRY(decode<wire::JobVersionData>(value)).asked_unix_s <
            std::time(nullptr) - kRememberedFor / 1s) {
          batch.erase(std::string(key));
        }
        return {};
      },
      kJobsPerSweepStep, swept_up_to_));
  swept_up_to_ = last;
  if (last.empty()) {
    next_sweep_ = Clock::now() + kSweepInterval;
  }
  return database_.write(batch, Durability::lazy);
}

}  // namespace stokefs
