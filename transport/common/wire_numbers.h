// FlatBuffers' verifier checks only that a vector's length is aligned, so the elements of a
// malformed [ulong] may not be. Every schema that has one includes this, to read them safely.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>

// NOLINTBEGIN(readability-identifier-naming): FlatBuffers fixes these names.
template <>
struct flatbuffers::IndirectHelper<uint64_t> {
  using return_type = uint64_t;
  using mutable_return_type = uint64_t;
  static constexpr size_t element_stride = sizeof(uint64_t);

  static uint64_t Read(const uint8_t* elements, size_t index) {
    uint64_t value = 0;
    std::memcpy(&value, elements + (index * element_stride), sizeof(value));
    return EndianScalar(value);
  }
};
// NOLINTEND(readability-identifier-naming)
