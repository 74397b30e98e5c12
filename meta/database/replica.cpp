#include "meta/database/replica.h"

#include <algorithm>

namespace stokefs {
namespace {

std::string undo_key(uint64_t serial) {
  return key_of(Table::undo, fmt::format("{:016x}", serial));
}

void add_change(Batch& batch, const std::string& key, std::optional<std::string> value) {
  if (value) {
    batch.put(key, std::move(*value));
  } else {
    batch.erase(key);
  }
}

}  // namespace

std::string encode_batch(const Batch& batch) {
  wire::ChangesData encoded;
  for (const auto& [key, value] : batch.changes()) {
    encoded.changes.push_back({.key = key, .value = value.value_or(""), .erases = !value});
  }
  return encode(encoded);
}

Result<Batch> decode_batch(const std::string& encoded) {
  Batch batch;
  wire::ChangesData decoded = TRY(decode<wire::ChangesData>(encoded));
  for (wire::ChangeData& change : decoded.changes) {
    add_change(batch, change.key,
               change.erases ? std::nullopt : std::optional(std::move(change.value)));
  }
  return batch;
}

Result<std::optional<LogPosition>> Replica::position() const {
  return database_.find<LogPosition>(key_of(Table::position));
}

Result<void> Replica::write_tentatively(const Batch& batch, uint64_t serial) {
  Batch undo;
  for (const auto& [key, value] : batch.changes()) {
    add_change(undo, key, TRY(database_.get(key)));
  }
  Batch both = batch;
  both.put(undo_key(serial), encode_batch(undo));
  return database_.write_locally(both, Durability::lazy);
}

Result<void> Replica::confirm(uint64_t first_serial, uint64_t last_serial,
                              const LogPosition& position) {
  Batch batch;
  for (uint64_t serial = first_serial; serial <= last_serial; ++serial) {
    batch.erase(undo_key(serial));
  }
  return advance(std::move(batch), position, Durability::lazy);
}

Result<void> Replica::roll_back() {
  std::vector<Batch> undos;
  Batch batch;
  TRY(database_.scan(key_of(Table::undo),
                     [&](std::string_view key, const std::string& value) -> Result<void> {
                       undos.push_back(TRY(decode_batch(value)));
                       batch.erase(std::string(key));
                       return {};
                     }));
  std::ranges::reverse(undos);
  for (const Batch& undo : undos) {
    for (const auto& [key, value] : undo.changes()) {
      add_change(batch, key, value);
    }
  }
  return database_.write_locally(batch, Durability::lazy);
}

Result<void> Replica::advance(Batch batch, const LogPosition& position, Durability durability) {
  batch.put(key_of(Table::position), encode(position));
  return database_.write_locally(batch, durability);
}

Result<void> Replica::forget_log() {
  Batch batch;
  batch.erase(key_of(Table::position));
  TRY(database_.scan(key_of(Table::undo), [&](std::string_view key, const std::string&) {
    batch.erase(std::string(key));
    return Result<void>();
  }));
  return database_.write_locally(batch, Durability::synced);
}

}  // namespace stokefs
