// An order of samples that keeps the stores' reads sequential. It is part of the C interface's
// promise, so it uses no generator or shuffle of the standard library's. No I/O happens here.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace stokefs {

// docs/library.md has the evidence for it.
constexpr uint32_t kDefaultWindowPacks = 256;

struct ShuffleChoice {
  uint32_t window = kDefaultWindowPacks;
  uint64_t seed = 0;
  uint64_t epoch = 0;
  uint32_t rank = 0;
  uint32_t ranks = 1;
};

// From each sample's pack, numbered from 0, gives this rank's samples, by their places in `packs`.
std::vector<uint64_t> pack_shuffle(std::span<const uint32_t> packs, const ShuffleChoice& choice);

}  // namespace stokefs
