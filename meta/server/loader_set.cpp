#include "meta/server/loader_set.h"

#include "meta/protocol/planned_blob.h"
#include "transport/common/address.h"

namespace stokefs {
namespace {

constexpr size_t kMaxLoaders = 4096;
constexpr size_t kMaxSourceFaults = 100;
constexpr size_t kMaxReportTextBytes = 4096;

}  // namespace

Result<void> LoaderSet::hear(const wire::LoaderReportData& report) {
  for (const wire::SourceFaultData& fault : report.faults) {
    const std::string path = fault.path.substr(0, kMaxReportTextBytes);
    if (fault.message.empty()) {
      faults_.erase(path);
    } else if (faults_.size() < kMaxSourceFaults) {
      faults_[path] = fault.message.substr(0, kMaxReportTextBytes);
    }
  }
  if (!report.loader) {
    revision_ = members_.erase(report.member) > 0 ? Id::random() : revision_;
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
    revision_ = Id::random();
  }
  member = {loader, report.host, report.trouble.substr(0, kMaxReportTextBytes), Clock::now()};
  return {};
}

void LoaderSet::forget_silent() {
  if (std::erase_if(members_, [now = Clock::now()](const auto& each) {
        return now - each.second.heard > kLoaderGoneAfter;
      }) > 0) {
    revision_ = Id::random();
  }
}

Id LoaderSet::member_for(uint32_t number) const {
  std::tuple<bool, uint64_t, Id> best;
  for (const auto& [id, member] : members_) {
    best = std::max(best, std::tuple(member.trouble.empty(), planned_blob(id, number).high, id));
  }
  return std::get<Id>(best);
}

void LoaderSet::describe(wire::LoadStateData& state) const {
  for (const auto& [id, member] : members_) {
    state.hosts.push_back(member.host);
    state.trouble = member.trouble.empty() ? state.trouble : member.trouble;
  }
  for (const auto& [path, message] : faults_) {
    state.faults.push_back({.path = path, .message = message});
  }
}

}  // namespace stokefs
