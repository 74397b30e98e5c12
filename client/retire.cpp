#include "client/retire.h"

#include <fmt/ranges.h>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kLeastIdDigits = 6;
constexpr Duration kPollInterval = 200ms;

// An obstacle may be only a store that is restarting.
constexpr Duration kObstacleTime = 2s;

}  // namespace

Result<wire::StoreInfoData> find_store(const wire::CatalogData& catalog, std::string_view name) {
  std::vector<wire::StoreInfoData> found;
  std::vector<std::string> labels;
  for (const wire::StoreInfoData& store : catalog.stores) {
    if (store.address == name ||
        (name.size() >= kLeastIdDigits && store.id.hex().starts_with(name))) {
      found.push_back(store);
      labels.push_back(fmt::format("{} ({})", store.id.hex(), store.up ? "up" : "down"));
    }
  }
  if (found.empty()) {
    return fail(Errc::not_found,
                "there is no store {}.\nGive its address as stokefs status shows it.", quote(name));
  }
  if (found.size() > 1) {
    return fail(Errc::conflict, "{} fits {} stores.\nGive an id: {}.", quote(name), found.size(),
                fmt::join(labels, ", "));
  }
  return found.front();
}

Result<void> retire(Clients& clients, const wire::StoreInfoData& store, bool force,
                    Duration timeout, Progress& progress) {
  wire::RetireRequestData request{
      .store = store.id, .leaving = force ? wire::Leaving::forced : wire::Leaving::retiring};
  uint64_t total_bytes = 0;
  for (Deadline last_clear = Clock::now();; clients.loop().run_for(kPollInterval)) {
    const auto state = TRY(clients.meta().ask(meta_rpc::kRetire, request, timeout));
    if (state.is_cancelled) {
      return fail(Errc::interrupted, "it has been put back in service");
    }
    if (state.remaining_bytes == 0) {
      return {};
    }
    request.only_ask = true;
    total_bytes = std::max(total_bytes, state.remaining_bytes);
    progress.advanced(total_bytes - state.remaining_bytes, total_bytes);
    last_clear = state.obstacle.empty() ? Clock::now() : last_clear;
    if (Clock::now() - last_clear > kObstacleTime) {
      TRY(clients.meta().ask(meta_rpc::kRetire, {.store = store.id, .leaving = store.leaving},
                             timeout));
      return fail(Errc::conflict,
                  "{}.\nSee stokefs status. Add or start a store, or remove a dataset{}.",
                  state.obstacle,
                  force ? "" : "; or add --force to do without the copies that cannot be moved");
    }
  }
}

}  // namespace stokefs
