// The mounts that share one version or volume, as one of them sees them, and whom it asks for what.
// It never changes, so any thread may use it. docs/peers.md gives the rules in words.
//
// Each tree ranks the members by a hash, and a member asks only those who rank above it. So no
// request can go round in a circle, even while members disagree about who is there.
#pragma once

#include <array>
#include <set>

#include "meta/protocol/protocol.h"

namespace stokefs::peer {

using Member = wire::MemberData;

// Each tree takes one connection to a parent. With this many, every member does some forwarding.
constexpr size_t kTreeCount = 16;
constexpr size_t kFanOut = 3;

class Swarm {
 public:
  struct Place {
    std::vector<const Member*> parents;  // In the order in which to try them. None for the root.
    size_t children = 0;
  };

  // A mount has a connection to each owner. If there are more caches than `most_owners`, they form
  // several groups, and each group keeps a copy of its own.
  Swarm(Member self, std::vector<Member> others, size_t most_owners);
  Swarm(const Swarm&) = delete;
  Swarm& operator=(const Swarm&) = delete;

  [[nodiscard]] const std::vector<Member>& others() const { return others_; }
  [[nodiscard]] const std::vector<const Member*>& other_owners() const { return owners_; }

  // In the tree that carries whatever has this hash.
  [[nodiscard]] const Place& place(uint64_t hash) const { return places_.at(hash % kTreeCount); }

  // The member whose disk keeps the blob. Null if that is this one, or if none has a cache.
  [[nodiscard]] const Member* owner_of(const Id& blob) const;

  // All whom this member may ask.
  void add_neighbours_to(std::set<Id>& ids) const;

 private:
  [[nodiscard]] Place find_place(uint64_t tree) const;
  [[nodiscard]] std::vector<const Member*> find_owners(size_t most) const;

  Member self_;
  std::vector<Member> others_;
  std::vector<const Member*> owners_;
  std::array<Place, kTreeCount> places_;
};

}  // namespace stokefs::peer
