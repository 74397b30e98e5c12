// Chooses stores for copies. No I/O happens here. docs/replicas.md gives the rules in words.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "meta/protocol/protocol.h"

namespace stokefs {

// What placement and repair know of a store.
struct Standing {
  wire::StoreInfoData info;
  uint64_t free_bytes = 0;
  bool is_expected = false;     // Up, or down for so short a time that its copies still count.
  bool is_shunned = false;      // It has failed a write lately.
  bool is_inventoried = false;  // It has reported all that it has, since it came up.
  double speed = 0;             // As set by even_out_speeds().

  [[nodiscard]] bool stays() const { return info.leaving == wire::Leaving::no; }
  [[nodiscard]] bool takes(uint64_t bytes) const {
    return info.up && stays() && free_bytes > 0 && free_bytes >= bytes;
  }
};

using Standings = std::map<Id, Standing>;

// Gives stores that measured much the same speed exactly the same, and those that could not measure
// theirs the median.
void even_out_speeds(Standings& stores);

// How much a store would share with the closest of the others: 0 for nothing, 1 for a host's name,
// and 2 for its address as well.
int closeness(const Standings& stores, const Id& store, std::span<const Id> others);

// Of the stores that have room and are not `excluded`, those that lie farthest from the `holders`.
std::vector<Id> candidates(const Standings& stores, uint64_t bytes, std::span<const Id> holders,
                           std::span<const Id> excluded);

// What stores with so many free bytes can take with that many copies, or with one on each store if
// those are fewer. With no store it is not known.
std::optional<uint64_t> room_for_copies(std::vector<uint64_t> free_bytes, size_t replicas);

// Takes candidates in turn, each in proportion to its speed, and to its room once it is half full.
class Rota {
 public:
  // There must be one. Takes the bytes from its room.
  Id choose(Standings& stores, std::span<const Id> among, uint64_t bytes);

 private:
  std::map<Id, double>
      turns_;  // Each grows by its share at every choice, and drops by 1 if chosen.
};

}  // namespace stokefs
