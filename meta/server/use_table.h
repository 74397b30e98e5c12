// Which clients say that they use which versions. In memory only: clients repeat their reports.
#pragma once

#include <map>
#include <set>

#include "core/share.h"
#include "meta/protocol/protocol.h"

namespace stokefs {

class UseTable {
 public:
  void hear(wire::UseRequestData report, const Id& grant) {
    if (const auto before = users_.extract(report.client)) {
      used_.insert(before.mapped().report.versions.begin(), before.mapped().report.versions.end());
      --counts_[before.mapped().grant];
    }
    if (!report.versions.empty() &&
        has_share_left(grant.empty() ? 0 : counts_[grant], users_.size(), kMaxUsers)) {
      used_.insert(report.versions.begin(), report.versions.end());
      report.host = report.host.substr(0, kMaxHostNameBytes);
      users_[report.client] = {report, Clock::now() + kBelievedFor, grant};
      ++counts_[grant];
    }
  }

  void forget_silent() {
    std::erase_if(users_, [this, now = Clock::now()](const auto& each) {
      const bool is_silent = each.second.believed_until <= now;
      counts_[each.second.grant] -= is_silent ? 1 : 0;
      return is_silent;
    });
    std::erase_if(counts_, [](const auto& each) { return each.second == 0; });
  }

  // The versions that have been in use since this was last asked.
  std::set<Id> take_used() { return std::exchange(used_, {}); }

  [[nodiscard]] std::set<Id> in_use() const {
    std::set<Id> versions;
    for (const auto& [client, user] : users_) {
      versions.insert(user.report.versions.begin(), user.report.versions.end());
    }
    return versions;
  }

  [[nodiscard]] std::set<std::string> hosts_of(const Id& version) const {
    std::set<std::string> hosts;
    for (const auto& [client, user] : users_) {
      if (contains(user.report.versions, version)) {
        hosts.insert(user.report.host);
      }
    }
    return hosts;
  }

  static constexpr Duration kBelievedFor = 3 * meta_rpc::kUseInterval;

 private:
  static constexpr size_t kMaxUsers = 131072;
  static constexpr size_t kMaxHostNameBytes = 255;

  struct User {
    wire::UseRequestData report;
    Deadline believed_until;
    Id grant;
  };

  std::map<Id, User> users_;
  std::map<Id, size_t> counts_;  // Of users, by grant.
  std::set<Id> used_;
};

}  // namespace stokefs
