// Tells that a name is missing from a directory which only this client has changed since it was
// empty. The kernel looks for each name before it creates it.
#pragma once

#include <bitset>

#include "core/lru_map.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::scratch {

class KnownNames {
 public:
  // Of the directory as that record has it. False if in doubt.
  bool lacks(const InodeData& directory, std::string_view name);

  // A call has brought it to this record from that stamp, and has added no name but this.
  void learn(const InodeData& directory, uint64_t changed_before, std::string_view added);

 private:
  static constexpr size_t kBits = 128 * kKiB;

  struct Names {
    uint64_t changed = 0;
    std::bitset<kBits> hashes;
  };

  static size_t bit_of(std::string_view name) {
    return std::hash<std::string_view>()(name) % kBits;
  }

  LruMap<uint64_t, Names> directories_;
};

}  // namespace stokefs::scratch
