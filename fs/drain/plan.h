// Works out what a round must do to the target, from the volume's changes and from the mirrors,
// which say what the target has. docs/scratch.md gives the rules in words.
#pragma once

#include "fs/drain/target.h"

namespace stokefs::drain {

struct Step {
  enum class Kind : uint8_t { place, set_attributes, place_tree };

  Kind kind = Kind::place;
  Item item;
  std::vector<Item> members;  // Of a renamed folder, in order.
};

struct Plan {
  std::vector<Step> steps;                             // In order.
  std::map<std::string, scratch::MirrorData> mirrors;  // All that the round may touch.

  // Paths that the volume no longer has.
  std::set<std::string> removed;
  std::set<std::string> forgotten;  // These stay at the target.

  // By the path of a folder that takes another's place: the old files that must go before the first
  // new one comes, or an old marker would vouch for a mixture.
  std::map<std::string, std::vector<std::string>> in_the_way;
};

Result<Plan> make_plan(scratch::Remote& remote, const scratch::RoundData& round);

// Whether the target is known to have the content of that inode.
inline bool is_current(const scratch::MirrorData& mirror, const scratch::InodeData& inode) {
  return mirror.inode == inode.number && mirror.version == inode.version;
}

}  // namespace stokefs::drain
