// A mount's links to its peers, of all swarms. Belongs to one event loop.
#pragma once

#include <set>

#include "client/peer/link.h"

namespace stokefs::peer {

class LinkTable {
 public:
  explicit LinkTable(Network& network) : network_(network) {}

  // Each gives a usable link, or null. A link lasts until keep_only() or close_idle_but().
  Link* to_parent(const Swarm& swarm, uint64_t hash);
  Link* to_owner(const Swarm& swarm, const Member& owner);

  // Unless its link has gone meanwhile.
  void suspend(const Id& member, std::string_view reason) {
    if (const auto link = links_.find(member); link != links_.end()) {
      link->second.suspend(reason);
    }
  }

  // The calls of the others fail.
  void keep_only(const std::set<Id>& members);

  void close_idle_but(const std::set<Id>& needed) {
    std::erase_if(links_, [&](const auto& each) {
      return each.second.is_idle() && !needed.contains(each.first);
    });
  }

  [[nodiscard]] size_t size() const { return links_.size(); }

 private:
  Link& link_to(const Member& member);

  Network& network_;
  std::map<Id, Link> links_;
};

}  // namespace stokefs::peer
