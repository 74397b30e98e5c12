// Checks that the target still has what a volume's mirrors say.
#pragma once

#include "transfer/drain/target.h"

namespace stokefs::drain {

struct Audit {
  std::vector<std::string> missing;
  std::vector<std::string> changed;
};

// Looks at every file.
Result<Audit> audit_files(const Context& context);

// In a directory, it looks only into the folders that someone else has changed.
Result<std::vector<std::string>> find_missing(const Context& context,
                                              const scratch::VolumeData& volume);

}  // namespace stokefs::drain
