// What one blob needs next. No I/O happens here. docs/replicas.md gives the rules in words.
#pragma once

#include "meta/database/blob_table.h"
#include "meta/server/placement.h"

namespace stokefs {

struct RepairStep {
  enum class Kind : uint8_t {
    none,     // It is as it should be, or waits for a store that is expected back.
    copy,     // To any one of `stores`, from `others`.
    drop,     // The copy on `stores[0]`, once those on `others` have proved sound.
    forget,   // The copy on `stores[0]`, without deleting it.
    blocked,  // It needs another copy, and `obstacle` says why it cannot have one.
  };

  Kind kind = Kind::none;
  std::vector<Id> stores;
  std::vector<Id> others;
  std::string_view obstacle;
};

// The copies that are sound and on stores that are up.
std::vector<Id> reachable_holders(const BlobRecord& record, const Standings& stores);

// It has all of its copies and no more, each sound and on a store that is in service.
bool is_settled(const BlobRecord& record, const Standings& stores);

// `failed` are stores that have lately failed to copy it.
RepairStep next_step(const BlobRecord& record, const Standings& stores, std::span<const Id> failed);

}  // namespace stokefs
