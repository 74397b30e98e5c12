// Finds the grant that a user has named on a command line.
#pragma once

#include "meta/protocol/protocol.h"

namespace stokefs::cli {

constexpr const char* kGrantNamingHelp =
    "Its cluster file, its label, its id, or the id's first six digits";

// One at least. Only a label can stand for several.
Result<std::vector<wire::GrantData>> find_grants(const std::string& named,
                                                 std::span<const wire::GrantData> grants);

}  // namespace stokefs::cli
