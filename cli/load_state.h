// How commands show an on-demand version's progress.
#pragma once

#include <map>

#include "cli/output.h"
#include "meta/protocol/meta_client.h"

namespace stokefs::cli {

// By version.
Result<std::map<Id, Json>> fetch_load_states(MetaClient& meta, const wire::CatalogData& catalog,
                                             Duration patience);

// Both take one of those. The second gives what needs attention, as whole lines.
std::string load_in_words(const Json& state);
std::string load_warnings(const Json& state);

}  // namespace stokefs::cli
