// A database as a copy of a log: how far it has followed, and how to take back what it has written
// ahead of the log. Its records are always those of one position, and then of tentative writes.
#pragma once

#include "meta/database/database.h"
#include "meta/database/records_generated.h"

namespace stokefs {

using LogPosition = wire::LogPositionData;

class Replica {
 public:
  explicit Replica(Database& database) : database_(database) {}

  // None if it follows no log.
  [[nodiscard]] Result<std::optional<LogPosition>> position() const;

  // Serials rise from write to write.
  Result<void> write_tentatively(const Batch& batch, uint64_t serial);

  // The oldest tentative writes are what the log has at that position.
  Result<void> confirm(uint64_t first_serial, uint64_t last_serial, const LogPosition& position);
  Result<void> roll_back();

  // It must have no tentative writes.
  Result<void> advance(Batch batch, const LogPosition& position, Durability durability);

  // Its tentative writes stay, since the log may have had them.
  Result<void> forget_log();

 private:
  Database& database_;
};

std::string encode_batch(const Batch& batch);
Result<Batch> decode_batch(const std::string& encoded);

}  // namespace stokefs
