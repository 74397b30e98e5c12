// XXH3's 128-bit hash, which is the same on every machine. It tells contents apart that differ by
// accident; it is no defence against someone who crafts them.
#pragma once

#include <string>

#include "core/id.h"

namespace stokefs {

Id hash_of(Bytes bytes);

// Hashes a sequence of values, so that no other sequence gives the same bytes. Its memory is
// bounded.
class Hasher {
 public:
  Hasher& add(uint64_t number) { return append(memory_of(number)); }
  Hasher& add(const Id& id) { return append(memory_of(id)); }
  Hasher& add(std::string_view text) { return add(text.size()).append(bytes_of(text)); }

  [[nodiscard]] Id result() const { return hash_of(bytes_of(pending_)); }

  // Begins another sequence.
  Hasher& reset() {
    pending_.clear();
    return *this;
  }

 private:
  Hasher& append(Bytes bytes);

  std::string pending_;
};

}  // namespace stokefs
