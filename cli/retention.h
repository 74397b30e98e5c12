// How commands show what keeps a version, and what will remove it.
#pragma once

#include "cli/output.h"

namespace stokefs::wire {
struct VersionInfoData;
}

namespace stokefs::cli {

// Empty if it is not pinned.
std::string pin_in_words(const wire::VersionInfoData& version);
Json pin_json(const wire::VersionInfoData& version);

}  // namespace stokefs::cli
