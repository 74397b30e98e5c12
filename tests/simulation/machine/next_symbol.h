// Reaches the C library's own function, where the simulation has put another in its place.
#pragma once

#include <dlfcn.h>

#define REAL(function)                                                        \
  ([] {                                                                       \
    static auto* const found =                                                \
        reinterpret_cast<decltype(&::function)>(dlsym(RTLD_NEXT, #function)); \
    return found;                                                             \
  }())
