#include "meta/server/loader_set.h"

#include <ranges>

#include "meta/protocol/planned_blob.h"
#include "transport/common/address.h"

namespace stokefs {
namespace {

constexpr size_t kMaxLoaders = 4096;
constexpr uint32_t kBuckets = 4096;
constexpr size_t kMaxSourceFaults = 100;
constexpr size_t kMaxReportTextBytes = 4096;

}  // namespace

Result<void> LoaderSet::hear(const wire::LoaderReportData& report) {
  std::vector<wire::SourceFaultData> faults;
  for (const wire::SourceFaultData& fault : report.faults | std::views::take(kMaxSourceFaults)) {
    faults.push_back({.path = fault.path.substr(0, kMaxReportTextBytes),
                      .message = fault.message.substr(0, kMaxReportTextBytes)});
  }
  if (!faults.empty() || members_.size() <= 1) {
    last_faults_ = faults;
  }
  if (!report.loader) {
    members_.erase(report.member);
    note_change();
    return {};
  }
  const wire::LoaderData& loader = *report.loader;
  const bool is_new = !members_.contains(report.member);
  if (!is_loader(loader.id) || loader.id.empty() || !Address::parse(loader.address) ||
      loader.address.size() + loader.key.size() + report.host.size() > kMaxReportTextBytes ||
      (is_new && members_.size() >= kMaxLoaders)) {
    return fail(Errc::invalid, "the loader's report is malformed, or there are too many loaders");
  }
  Member& member = members_[report.member];
  if (is_new || member.trouble.empty() != report.trouble.empty()) {
    note_change();
  }
  member = {loader, report.host, report.trouble.substr(0, kMaxReportTextBytes), Clock::now(),
            std::move(faults)};
  return {};
}

void LoaderSet::note_change() {
  revision_ = Id::random();
  owners_.clear();
}

void LoaderSet::forget_silent() {
  if (std::erase_if(members_, [now = Clock::now()](const auto& each) {
        return now - each.second.heard > kLoaderGoneAfter;
      }) > 0) {
    note_change();
  }
}

Id LoaderSet::member_for(uint32_t number) const {
  if (members_.empty()) {
    return {};
  }
  owners_.resize(kBuckets);
  const uint32_t bucket = number % kBuckets;
  if (owners_[bucket].empty()) {
    std::tuple<bool, uint64_t, Id> best;
    for (const auto& [id, member] : members_) {
      best = std::max(best, std::tuple(member.trouble.empty(), planned_blob(id, bucket).high, id));
    }
    owners_[bucket] = std::get<Id>(best);
  }
  return owners_[bucket];
}

void LoaderSet::describe(wire::LoadStateData& state) const {
  std::map<std::string, wire::SourceFaultData> faults;
  for (const auto& [id, member] : members_) {
    state.hosts.push_back(member.host);
    state.trouble = member.trouble.empty() ? state.trouble : member.trouble;
    for (const wire::SourceFaultData& fault : member.faults) {
      faults[fault.path] = fault;
    }
  }
  state.faults = members_.empty() ? last_faults_ : std::vector<wire::SourceFaultData>();
  std::ranges::copy(faults | std::views::values | std::views::take(kMaxSourceFaults),
                    std::back_inserter(state.faults));
}

}  // namespace stokefs
