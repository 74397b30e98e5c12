// Inode numbers: a version's slot, whether the path led through NAME@N, and a position.
#pragma once

#include <cstdint>

namespace stokefs {

constexpr uint64_t kRootInode = 1;

struct Inode {
  uint32_t slot = 0;

  // The kernel lets a directory have only one path, so those under NAME and NAME@N need different
  // numbers. Files share theirs, and with it their cached pages.
  bool by_number = false;
  uint32_t position = 0;

  static Inode from(uint64_t number) {
    return {.slot = static_cast<uint32_t>(number >> 33U),
            .by_number = ((number >> 32U) & 1U) != 0,
            .position = static_cast<uint32_t>(number)};
  }

  [[nodiscard]] uint64_t number() const {
    return (uint64_t{slot} << 33U) | (by_number ? uint64_t{1} << 32U : 0) | position;
  }
};

}  // namespace stokefs
