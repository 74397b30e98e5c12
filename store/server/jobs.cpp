#include "store/server/jobs.h"

#include <algorithm>

#include "store/protocol/requests_generated.h"

namespace stokefs {
namespace {

constexpr Duration kActiveFor = 1s;
constexpr Duration kRememberedFor = 30s;
// For one grant, and for the cluster's key. Further jobs count as one.
constexpr ptrdiff_t kMaxJobsOfGrant = 256;
constexpr ptrdiff_t kMaxJobsOfKey = 4096;

}  // namespace

const Jobs::Job& Jobs::of(const Peer& peer, uint32_t weight) {
  Name name{peer.grant, peer.is_background, peer.job};
  if (!jobs_.contains(name) && std::ranges::count(jobs_, peer.grant, [](const auto& each) {
                                 return std::get<Id>(each.first);
                               }) >= (peer.grant.empty() ? kMaxJobsOfKey : kMaxJobsOfGrant)) {
    std::get<std::string>(name).clear();
  }
  Job& job = jobs_[std::move(name)];
  job.heard = Clock::now();
  size_t active = peer.grant.empty() ? 1 : 0;
  for (auto other = jobs_.lower_bound({peer.grant, peer.is_background, ""});
       !peer.grant.empty() && other != jobs_.end() && std::get<Id>(other->first) == peer.grant &&
       std::get<bool>(other->first) == peer.is_background;
       ++other) {
    active += job.heard - other->second.heard < kActiveFor ? 1 : 0;
  }
  job.reads->weight = job.writes->weight =
      weight * (peer.is_background ? kBackgroundWeight : 1) / static_cast<double>(active);
  return job;
}

std::vector<wire::JobUseData> Jobs::list(const Id& grant) const {
  std::vector<wire::JobUseData> uses;
  for (const auto& [name, job] : jobs_) {
    const auto& [its_grant, is_background, label] = name;
    if (grant.empty() || grant == its_grant) {
      uses.push_back(
          {.job = label,
           .grant = its_grant,
           .is_background = is_background,
           .weight = job.reads->weight,
           .read_bytes = job.reads->bytes,
           .written_bytes = job.writes->bytes,
           .queued_us = static_cast<uint64_t>((job.reads->waited + job.writes->waited) / 1us)});
    }
  }
  return uses;
}

void Jobs::forget_idle() {
  std::erase_if(jobs_, [now = Clock::now()](const auto& each) {
    return now - each.second.heard > kRememberedFor;
  });
}

}  // namespace stokefs
