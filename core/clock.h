// The monotonic clock, and its types.
#pragma once

#include <chrono>

namespace stokefs {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Deadline = Clock::time_point;
using namespace std::chrono_literals;

}  // namespace stokefs
