// Lets a store show that this database is older than one that it has met.
//
// Each publication makes a new random mark, and so, now and then, does writing to volumes. Stores
// keep the last and repeat it in their heartbeats. A database that has never made it is an old one.
#pragma once

#include "meta/database/database.h"

namespace stokefs {

inline void add_mark(Batch& batch) {
  const Id mark = Id::random();
  batch.put(key_of(Table::known_mark, mark), "");
  batch.put(key_of(Table::last_mark), mark.hex());
}

// Empty before the first.
inline Result<Id> last_mark(const Database& database) {
  return Id::from_hex(TRY(database.get(key_of(Table::last_mark))).value_or("")).value_or(Id());
}

inline Result<bool> knows_mark(const Database& database, const Id& mark) {
  return mark.empty() || TRY(database.get(key_of(Table::known_mark, mark))).has_value();
}

}  // namespace stokefs
