#include "client/peer/swarm.h"

#include <algorithm>
#include <cmath>

#include "core/hash.h"

namespace stokefs::peer {
namespace {

uint64_t hash_together(const Id& one, const Id& other) {
  const std::array both{one, other};
  return hash_of(memory_of(both)).low;
}

// Rendezvous hashing: the highest claim wins, and a cache wins in proportion to its size. When a
// cache comes or goes, no blob moves between the others.
std::pair<double, Id> claim_of(const Member& member, const Id& blob) {
  if (member.cache_bytes == 0) {
    return {};
  }
  const double draw =
      (static_cast<double>(hash_together(member.cache, blob) >> 12U) + 0.5) * 0x1p-52;
  return {static_cast<double>(member.cache_bytes) / -std::log(draw), member.id};
}

}  // namespace

Swarm::Swarm(Member self, std::vector<Member> others, size_t most_owners)
    : self_(std::move(self)), others_(std::move(others)), owners_(find_owners(most_owners)) {
  for (uint64_t tree = 0; tree < kTreeCount; ++tree) {
    places_.at(tree) = find_place(tree);
  }
}

Swarm::Place Swarm::find_place(uint64_t tree) const {
  const Id salt{.low = tree};
  const uint64_t own_hash = hash_together(self_.id, salt);
  std::vector<std::pair<uint64_t, const Member*>> above;
  for (const Member& other : others_) {
    if (const uint64_t hash = hash_together(other.id, salt); hash < own_hash) {
      above.emplace_back(hash, &other);
    }
  }
  std::ranges::sort(above);
  const size_t own_rank = above.size();
  Place place{.children = std::min(kFanOut, minus_or_zero(others_.size(), kFanOut * own_rank))};
  for (size_t rank = own_rank; rank > 0;) {
    rank = (rank - 1) / kFanOut;
    place.parents.push_back(above[rank].second);
  }
  // The second in rank stands in for a root that fails.
  if (own_rank > 1 && std::ranges::count(place.parents, above[1].second) == 0) {
    place.parents.push_back(above[1].second);
  }
  return place;
}

// The groups are stretches of the caches, in the order of their names.
std::vector<const Member*> Swarm::find_owners(size_t most) const {
  std::vector<const Member*> caches{&self_};
  for (const Member& other : others_) {
    if (other.cache_bytes > 0) {
      caches.push_back(&other);
    }
  }
  std::ranges::sort(caches, {}, [](const Member* each) { return std::tie(each->cache, each->id); });
  const size_t groups = divide_up(caches.size(), most);
  const auto group_of = [&](size_t rank) { return rank * groups / caches.size(); };
  const size_t own_group = group_of(std::ranges::find(caches, &self_) - caches.begin());
  std::vector<const Member*> owners;
  for (size_t rank = 0; rank < caches.size(); ++rank) {
    if (group_of(rank) == own_group && caches[rank] != &self_) {
      owners.push_back(caches[rank]);
    }
  }
  return owners;
}

void Swarm::add_neighbours_to(std::set<Id>& ids) const {
  for (const Place& each : places_) {
    std::ranges::transform(each.parents, std::inserter(ids, ids.end()), &Member::id);
  }
  std::ranges::transform(owners_, std::inserter(ids, ids.end()), &Member::id);
}

const Member* Swarm::owner_of(const Id& blob) const {
  const Member* owner = nullptr;
  std::pair<double, Id> highest = claim_of(self_, blob);
  for (const Member* other : owners_) {
    if (const auto claim = claim_of(*other, blob); claim > highest) {
      owner = other;
      highest = claim;
    }
  }
  return owner;
}

}  // namespace stokefs::peer
