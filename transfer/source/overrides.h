// Modes and owners that take the place of the source's.
#pragma once

#include <vector>

#include "core/id.h"
#include "transfer/source/source.h"

namespace stokefs {

class Overrides {
 public:
  // As chmod's, each clause for folders if it begins with D, and for files with F.
  Result<void> add_modes(std::string_view text);

  // USER, USER:GROUP or :GROUP, by name or number.
  Result<void> set_owner(std::string_view text);

  void apply(Facts& facts) const;
  [[nodiscard]] Id digest() const;

 private:
  struct Change {
    uint32_t type = 0;  // S_IFDIR, S_IFREG, or 0 for both.
    uint32_t cleared = 0;
    uint32_t set = 0;
    bool is_adding = true;    // Of `searchable`; else it is cleared.
    uint32_t searchable = 0;  // Bits for folders, and files that someone may execute.
  };

  bool add_clause(std::string_view clause, uint32_t type);

  std::vector<Change> changes_;
  std::optional<uint32_t> uid_;
  std::optional<uint32_t> gid_;
};

}  // namespace stokefs
