// Which clients say that they use which versions. In memory only: clients repeat their reports.
#pragma once

#include <map>
#include <set>

#include "meta/protocol/protocol.h"

namespace stokefs {

class UseTable {
 public:
  void hear(const wire::UseRequestData& report) {
    if (const auto before = users_.extract(report.client)) {
      used_.insert(before.mapped().report.versions.begin(), before.mapped().report.versions.end());
    }
    if (!report.versions.empty() && users_.size() < kMaxUsers) {
      used_.insert(report.versions.begin(), report.versions.end());
      users_[report.client] = {report, Clock::now() + kBelievedFor};
    }
  }

  void forget_silent() {
    std::erase_if(users_, [now = Clock::now()](const auto& each) {
      return each.second.believed_until <= now;
    });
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
  static constexpr size_t kMaxUsers = 65536;

  struct User {
    wire::UseRequestData report;
    Deadline believed_until;
  };

  std::map<Id, User> users_;
  std::set<Id> used_;
};

}  // namespace stokefs
