// Whenever a link is first needed, all of its kind are made. Peers behind a firewall then cost one
// pause together, and not one each.
#include "client/peer/link_table.h"

namespace stokefs::peer {

Link& LinkTable::link_to(const Member& member) {
  const auto [place, is_new] = links_.try_emplace(member.id, network_, member);
  if (is_new) {
    place->second.greet();
  }
  return place->second;
}

Link* LinkTable::to_parent(const Swarm& swarm, uint64_t hash) {
  const std::vector<const Member*>& parents = swarm.place(hash).parents;
  for (size_t choice = 0; choice < parents.size(); ++choice) {
    const bool is_new = !links_.contains(parents[choice]->id);
    for (uint64_t tree = 0; tree < kTreeCount && is_new; ++tree) {
      // After one parent has failed, the rest may all be out of reach too.
      const std::vector<const Member*>& all = swarm.place(tree).parents;
      for (size_t i = 0; i < all.size() && (i == 0 || choice > 0); ++i) {
        link_to(*all[i]);
      }
    }
    if (Link& link = link_to(*parents[choice]); link.is_usable()) {
      return &link;
    }
  }
  return nullptr;
}

Link* LinkTable::to_owner(const Swarm& swarm, const Member& owner) {
  if (!links_.contains(owner.id)) {
    for (const Member* other : swarm.other_owners()) {
      link_to(*other);
    }
  }
  Link& link = link_to(owner);
  return link.is_usable() ? &link : nullptr;
}

void LinkTable::keep_only(const std::set<Id>& members) {
  std::map<Id, Link> gone;
  for (auto each = links_.begin(); each != links_.end();) {
    const auto link = each++;
    if (!members.contains(link->first)) {
      gone.insert(links_.extract(link));
    }
  }
  for (auto& [id, link] : gone) {
    link.fail_calls();
  }
}

}  // namespace stokefs::peer
