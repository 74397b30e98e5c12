// How long work tells its caller how it is going.
#pragma once

#include <cstdint>
#include <string_view>

namespace stokefs {

// Called often, by one thread at a time.
class Progress {
 public:
  virtual ~Progress() = default;

  // While the size of the work is still being found out.
  virtual void counting(uint64_t files) = 0;

  // The total is less than what is done if it is not known.
  virtual void advanced(uint64_t done_bytes, uint64_t total_bytes) = 0;
  virtual void warn(std::string_view message) = 0;
};

}  // namespace stokefs
