// The mounts that share one version or volume, as one of them sees them, and whom it asks for what.
// No I/O happens here. docs/peers.md gives the rules in words.
//
// Each tree ranks the members by a hash, and a member asks only those who rank above it. So no
// request can go round in a circle, even while members disagree about who is there.
#pragma once

#include <array>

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
    bool has_children = false;
  };

  Swarm(Member self, std::vector<Member> others);
  Swarm(const Swarm&) = delete;
  Swarm& operator=(const Swarm&) = delete;

  [[nodiscard]] const std::vector<Member>& others() const { return others_; }

  // In the tree that carries whatever has this hash.
  [[nodiscard]] const Place& place(uint64_t hash) const { return places_.at(hash % kTreeCount); }

  // The member whose disk keeps the blob. Null if that is this one, or if none has a cache.
  [[nodiscard]] const Member* owner_of(const Id& blob) const;

 private:
  [[nodiscard]] Place find_place(uint64_t tree) const;

  Member self_;
  std::vector<Member> others_;
  std::array<Place, kTreeCount> places_;
};

}  // namespace stokefs::peer
