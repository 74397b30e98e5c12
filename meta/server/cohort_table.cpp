#include "meta/server/cohort_table.h"

namespace stokefs {
namespace {

constexpr size_t kMaxPasses = 65536;
constexpr Duration kOldestPass = 24h * 365;

// The ranks of a job begin together, and keep pace. Someone who looks at a few files does not.
constexpr Duration kMaxStartSkew = 60s;
constexpr uint64_t kMaxPaceRatio = 8;

// A rank that has finished its share still counts for the others. One that had finished before
// they began belongs to an earlier job.
constexpr Duration kPassRemembered = 10s;
constexpr Duration kPassLingers = 250ms;

}  // namespace

bool CohortTable::Pass::goes_with(const Pass& own) const {
  return slurm_job == own.slurm_job && std::chrono::abs(began - own.began) < kMaxStartSkew &&
         misses >= own.misses / kMaxPaceRatio &&
         own.heard - heard < (heard >= own.began ? kPassRemembered : kPassLingers);
}

uint32_t CohortTable::hear(const wire::PassReportData& report, const std::string& slurm_job,
                           Deadline now) {
  const Pass own{.slurm_job = slurm_job,
                 .began = now - std::chrono::milliseconds(
                                    std::min<uint64_t>(report.age_ms, kOldestPass / 1ms)),
                 .heard = now,
                 .misses = report.misses};
  if (pass_count_ >= kMaxPasses && !passes_.contains(report.version)) {
    return 1;
  }
  std::map<Id, Pass>& passes = passes_[report.version];
  pass_count_ -= passes.erase(report.client);
  uint32_t count = 1;
  for (auto other = passes.begin(); other != passes.end() && count < kLargestCount; ++other) {
    count += other->second.goes_with(own) ? 1 : 0;
  }
  if (pass_count_ < kMaxPasses) {
    passes.emplace(report.client, own);
    ++pass_count_;
  }
  return count;
}

void CohortTable::forget(const Id& client) {
  for (auto& [version, passes] : passes_) {
    pass_count_ -= passes.erase(client);
  }
}

void CohortTable::forget_silent(Deadline now) {
  for (auto& [version, passes] : passes_) {
    pass_count_ -= std::erase_if(
        passes, [now](const auto& each) { return now - each.second.heard >= kPassRemembered; });
  }
  std::erase_if(passes_, [](const auto& each) { return each.second.empty(); });
}

}  // namespace stokefs
