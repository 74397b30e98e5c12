// A file that is staged in a link's place is behind the link's folders, and no longer behind its
// own.
#pragma once

#include "core/file.h"

namespace stokefs {

// Fails if the file's folders may shut out somebody whom the link's let in. Both paths are below
// the root.
Result<void> check_link_opens_nothing(const Path& root, const Path& link, const Path& file);

}  // namespace stokefs
