// Has a store emptied, and waits for that. Runs its clients' loop.
#pragma once

#include "client/clients.h"
#include "client/progress.h"

namespace stokefs {

// By address, or by id or the first digits of one.
Result<wire::StoreInfoData> find_store(const wire::CatalogData& catalog, std::string_view name);

// If the store cannot be emptied, it is left as it was found: in service, or retiring. If this
// process ends, the work goes on.
Result<void> retire(Clients& clients, const wire::StoreInfoData& store, bool force,
                    Duration timeout, Progress& progress);

}  // namespace stokefs
