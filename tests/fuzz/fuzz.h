// Each fuzzer defines fuzz(); a broken check aborts, which libFuzzer reports.
#pragma once

#include "core/buffer.h"

namespace stokefs {

void fuzz(Bytes input);

// Lets a fuzzer start from valid bytes: the input is laid over them with exclusive or, three bytes
// (a place and a mask) at a time.
inline void mutate(MutableBytes valid, Bytes input) {
  for (; input.size() >= 3; input = input.subspan(3)) {
    valid[load<uint16_t>(input) % valid.size()] ^= input[2];
  }
}

// The first few bytes of an input, so that most of what it mutates stays valid.
inline Bytes few(Bytes input) {
  return input.first(input.size() % 16);
}

}  // namespace stokefs

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  stokefs::fuzz({data, size});
  return 0;
}
