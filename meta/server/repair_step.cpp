#include "meta/server/repair_step.h"

#include <algorithm>

namespace stokefs {
namespace {

using Kind = RepairStep::Kind;

template <class Predicate>
std::vector<Id> those_of(std::vector<Id> ids, const Standings& stores, const Predicate& wanted) {
  std::erase_if(ids, [&](const Id& id) {
    const auto store = stores.find(id);
    return store == stores.end() || !wanted(store->second);
  });
  return ids;
}

bool is_up(const Standing& store) {
  return store.info.up;
}

bool is_in_service(const Standing& store) {
  return store.info.up && store.stays();
}

// The oldest copies that lie farthest apart, so that a store that comes back gets its share back.
std::vector<Id> choose_keepers(const BlobRecord& record, const Standings& stores) {
  std::vector<Id> rest = those_of(sound_holders(record), stores, is_in_service);
  std::vector<Id> keepers;
  while (!rest.empty() && keepers.size() < record.replicas) {
    const auto best = std::ranges::min_element(
        rest, {}, [&](const Id& id) { return closeness(stores, id, keepers); });
    keepers.push_back(*best);
    rest.erase(best);
  }
  return keepers;
}

RepairStep add_copy(const BlobRecord& record, const Standings& stores, std::span<const Id> counted,
                    std::span<const Id> failed) {
  // Damaged copies are sources too: each may have the blocks that another lacks.
  std::vector<Id> sources = those_of(record.stores, stores, is_up);
  if (sources.size() < 2 && reachable_holders(record, stores).empty()) {
    return {.kind = Kind::blocked, .obstacle = "some data has no sound copy on a store that is up"};
  }
  for (const Id& store : those_of(record.damaged, stores, is_in_service)) {
    if (!contains(failed, store)) {
      return {.kind = Kind::copy, .stores = {store}, .others = std::move(sources)};
    }
  }
  std::vector<Id> excluded = record.stores;
  excluded.insert(excluded.end(), failed.begin(), failed.end());
  std::vector<Id> targets = candidates(stores, record.stored_bytes, counted, excluded);
  if (targets.empty()) {
    return {.kind = Kind::blocked,
            .obstacle =
                "there are too few other stores, or they have too little room, to keep "
                "every replica"};
  }
  return {.kind = Kind::copy, .stores = std::move(targets), .others = std::move(sources)};
}

// A further copy, if it would lie farther from the others than one does now. That one is then
// spare.
RepairStep spread_copies(const BlobRecord& record, const Standings& stores,
                         std::span<const Id> failed) {
  if (record.replicas < 2 || record.stores.size() != record.replicas) {
    return {};
  }
  std::vector<Id> keepers = choose_keepers(record, stores);
  if (keepers.size() != record.replicas) {
    return {};
  }
  const std::span<const Id> others = std::span(keepers).first(keepers.size() - 1);
  const int present = closeness(stores, keepers.back(), others);
  if (present == 0) {
    return {};
  }
  std::vector<Id> excluded = keepers;
  excluded.insert(excluded.end(), failed.begin(), failed.end());
  std::vector<Id> targets = candidates(stores, record.stored_bytes, others, excluded);
  if (targets.empty() || closeness(stores, targets.front(), others) >= present) {
    return {};
  }
  return {.kind = Kind::copy, .stores = std::move(targets), .others = std::move(keepers)};
}

RepairStep shed_copy(const BlobRecord& record, const Standings& stores) {
  std::vector<Id> keepers = choose_keepers(record, stores);
  const bool has_enough = keepers.size() == record.replicas;
  for (const Id& id : record.stores) {
    const auto found = stores.find(id);
    if (found == stores.end() || contains(keepers, id)) {
      continue;
    }
    const Standing& store = found->second;
    const bool is_forced = store.info.leaving >= wire::Leaving::forced;
    const bool is_spare = has_enough || (is_forced && !keepers.empty());
    if (store.info.up && is_spare) {
      return {.kind = Kind::drop, .stores = {id}, .others = std::move(keepers)};
    }
    if ((is_spare && !store.stays()) || store.info.leaving == wire::Leaving::abandoned ||
        (is_forced && store.info.up && contains(record.damaged, id))) {
      return {.kind = Kind::forget, .stores = {id}};
    }
  }
  return {};
}

}  // namespace

std::vector<Id> reachable_holders(const BlobRecord& record, const Standings& stores) {
  return those_of(sound_holders(record), stores, is_up);
}

bool is_settled(const BlobRecord& record, const Standings& stores) {
  return !record.is_pending && record.stores.size() == record.replicas &&
         those_of(sound_holders(record), stores, is_in_service).size() == record.replicas;
}

RepairStep next_step(const BlobRecord& record, const Standings& stores,
                     std::span<const Id> failed) {
  const std::vector<Id> counted = those_of(sound_holders(record), stores, [](const auto& store) {
    return store.is_expected && store.stays();
  });
  RepairStep adding = counted.size() < record.replicas ? add_copy(record, stores, counted, failed)
                                                       : spread_copies(record, stores, failed);
  if (adding.kind == Kind::copy) {
    return adding;
  }
  RepairStep shedding = shed_copy(record, stores);
  return shedding.kind == Kind::none ? adding : shedding;
}

}  // namespace stokefs
