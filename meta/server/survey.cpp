#include "meta/server/survey.h"

#include <algorithm>

#include "core/log.h"
#include "meta/protocol/dataset_name.h"
#include "meta/volume/volume_table.h"

namespace stokefs {
namespace {

constexpr size_t kBlobsPerSlice = 2048;
constexpr Duration kStartPause = 100ms;

// The rest between passes is this many times a pass's work. Time alone can make a repair due, so
// passes go on while anything is amiss.
constexpr int kRestAfterRequest = 4;
constexpr int kRestWhileAmiss = 100;
constexpr Duration kLeastRestWhileAmiss = 500ms;

}  // namespace

Survey::Survey(EventLoop& loop, const BlobTable& blobs, const StoreTable& stores,
               const VersionTable& versions, const scratch::VolumeTable& volumes,
               RepairQueue& repairs)
    : blobs_(blobs),
      stores_(stores),
      versions_(versions),
      volumes_(volumes),
      repairs_(repairs),
      next_(loop) {}

void Survey::request() {
  is_requested_ = true;
  if (!is_under_way_) {
    schedule();
  }
}

void Survey::on_publication() {
  if (is_under_way_ || findings_.missed_uploads) {
    request();
  }
}

void Survey::schedule() {
  const Duration rest = is_requested_
                            ? pass_.work * kRestAfterRequest
                            : std::max(pass_.work * kRestWhileAmiss, kLeastRestWhileAmiss);
  if (!stores_.is_settled()) {
    next_.start(kStartPause, [this] { schedule(); });
  } else if (Clock::now() < ended_ + rest) {
    next_.start(ended_ + rest - Clock::now(), [this] { begin(); });
  } else {
    begin();
  }
}

void Survey::begin() {
  next_.cancel();
  is_requested_ = false;
  is_under_way_ = true;
  pass_ = {.findings = {.begun = Clock::now(), .missed_uploads = versions_.upload_count() > 0}};
  for (const wire::VersionInfoData& version : versions_.published()) {
    pass_.versions.push_back(version.id);
  }
  for (const auto& [id, volume] : volumes_.all()) {
    pass_.versions.push_back(id);
  }
  go_on();
}

void Survey::go_on() {
  const Deadline start = Clock::now();
  if (const auto looked = look_at_slice(); !looked) {
    log::error("cannot survey a version's blobs: {}", looked.error().message);
    pass_.versions.pop_back();
    pass_.after = {};
  }
  pass_.work += Clock::now() - start;
  if (!pass_.versions.empty()) {
    next_.start(1ms, [this] { go_on(); });
    return;
  }
  log_changes();
  findings_ = std::move(pass_.findings);
  is_under_way_ = false;
  ended_ = Clock::now();
  if (is_requested_ || !findings_.is_all_well) {
    next_.start(0s, [this] { schedule(); });
  }
}

void Survey::log_changes() const {
  const auto state_in = [](const Findings& findings, const Id& version) -> std::string_view {
    const auto found = findings.ailing.find(version);
    if (found == findings.ailing.end()) {
      return "at its full number of replicas again";
    }
    return found->second.lost_bytes > 0 ? "lost" : "degraded";
  };
  const auto compare = [&](const Id& id, std::string_view label) {
    if (const auto now = state_in(pass_.findings, id); now != state_in(findings_, id)) {
      log::warning("{} is {}", label, now);
    }
  };
  for (const wire::VersionInfoData& version : versions_.published()) {
    compare(version.id, label_of(version));
  }
  for (const auto& [id, volume] : volumes_.all()) {
    compare(id, "the volume " + volume.record.name);
  }
}

Result<void> Survey::look_at_slice() {
  const Standings standings = stores_.standings();
  for (size_t left = kBlobsPerSlice; left > 0 && !pass_.versions.empty();) {
    const std::vector<Id> slice = TRY(blobs_.blobs_of(pass_.versions.back(), left, pass_.after));
    for (const Id& blob : slice) {
      if (const auto record = TRY(blobs_.find(blob)); record && !record->is_pending) {
        look_at(blob, *record, standings);
      }
      pass_.after = blob;
    }
    if (slice.size() < left) {
      pass_.versions.pop_back();
      pass_.after = {};
    }
    left = minus_or_zero(left, slice.size() + 1);
  }
  return {};
}

void Survey::look_at(const Id& blob, const BlobRecord& record, const Standings& standings) {
  const auto is_leaving = [&](const Id& store) {
    const auto found = standings.find(store);
    return found != standings.end() && !found->second.stays();
  };
  const size_t reachable = reachable_holders(record, standings).size();
  if (reachable == record.replicas && reachable == record.stores.size() &&
      std::ranges::none_of(record.stores, is_leaving) &&
      (reachable == 1 || next_step(record, standings, {}).kind == RepairStep::Kind::none)) {
    return;
  }
  Findings& findings = pass_.findings;
  findings.is_all_well = false;
  if (reachable < record.replicas) {
    wire::HealthData& health = findings.ailing[pass_.versions.back()];
    health.version = pass_.versions.back();
    (reachable == 0 ? health.lost_bytes : health.degraded_bytes) += record.stored_bytes;
  }
  const std::string obstacle = repairs_.consider(blob, record, standings);
  for (const Id& store : record.stores) {
    if (!obstacle.empty() && is_leaving(store)) {
      findings.obstacles[store] = obstacle;
    }
  }
}

}  // namespace stokefs
