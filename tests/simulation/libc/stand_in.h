// Puts a function of the simulation in the place of one of the C library, for the whole program.
// The dynamic linker then sends the calls of RocksDB and of the C++ library there too.
#pragma once

#include <cerrno>

// The function must have C linkage, and the arguments that the symbol's callers pass.
#define STAND_IN(symbol, function) \
  __asm__(".globl " #symbol "\n.type " #symbol ", %function\n.set " #symbol ", " #function)

namespace stokefs::simulation {

// Turns a count, or minus an errno, into what a system call gives.
template <class Number>
Number as_system_call(Number outcome) {
  if (outcome < 0) {
    errno = static_cast<int>(-outcome);
    return -1;
  }
  return outcome;
}

}  // namespace stokefs::simulation
