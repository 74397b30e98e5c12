// A mount's links to its peers, of all swarms. Belongs to one event loop.
#pragma once

#include <set>

#include "client/peer/link.h"

namespace stokefs::peer {

class LinkTable {
 public:
  explicit LinkTable(Network& network) : network_(network) {}

  // Each gives a usable link, or null. A link lasts until the next keep_only().
  Link* to_parent(const Swarm& swarm, uint64_t hash);
  Link* to_owner(const Swarm& swarm, const Member& owner);

  // The calls of the others fail.
  void keep_only(const std::set<Id>& members);

  [[nodiscard]] size_t size() const { return links_.size(); }

 private:
  Link& link_to(const Member& member);

  Network& network_;
  std::map<Id, Link> links_;
};

}  // namespace stokefs::peer
