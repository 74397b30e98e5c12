// Views of raw bytes, and arithmetic on sizes.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/result.h"

namespace stokefs {

static_assert(std::endian::native == std::endian::little, "stored formats are little-endian");

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit;
}
constexpr uint64_t round_up(uint64_t value, uint64_t unit) {
  return divide_up(value, unit) * unit;
}
constexpr uint64_t round_down(uint64_t value, uint64_t unit) {
  return value / unit * unit;
}
constexpr uint64_t minus_or_zero(uint64_t from, uint64_t taken) {
  return from > taken ? from - taken : 0;
}

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The memory of a structure that has no padding.
template <class T>
  requires std::has_unique_object_representations_v<T>
Bytes memory_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof(T)};
}

// Reads a structure from the start of bytes, at any alignment.
template <class T>
  requires std::is_trivially_copyable_v<T>
T load(Bytes bytes) {
  STOKEFS_CHECK(bytes.size() >= sizeof(T));
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

// Copies to the start of `to`. The two may overlap.
inline void copy_bytes(Bytes from, MutableBytes to) {
  STOKEFS_CHECK(from.size() <= to.size());
  if (!from.empty() && from.data() != to.data()) {
    std::memmove(to.data(), from.data(), from.size());
  }
}

}  // namespace stokefs
