// The metadata service's RocksDB directory, and the keys in it. docs/formats.md lists them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/id.h"
#include "transport/codec.h"

namespace rocksdb {
class DB;
}

namespace stokefs {

constexpr uint32_t kDatabaseFormat = 1;
constexpr const char* kDatabaseName = "db";  // Within the service's directory.

// A key is one of these letters, then ids, a name or a number.
enum class Table : char {
  account = 'A',
  blob = 'B',
  cluster = 'C',
  doomed = 'D',
  format = 'F',
  manifest = 'M',
  name = 'N',
  reference = 'R',
  segment = 'S',
  store = 'T',
  upload = 'U',
  version = 'V',
};

std::string key_of(Table table, std::string_view name = {});
std::string key_of(Table table, const Id& id);
std::string key_of(Table table, const Id& first, const Id& second);
std::string key_of(Table table, const Id& id, uint32_t number);

// The id at the end of a key.
Id last_id_of(std::string_view key);

// Changes that are applied together or not at all.
class Batch {
 public:
  void put(std::string key, std::string value) {
    changes_.emplace_back(std::move(key), std::move(value));
  }
  void erase(std::string key) { changes_.emplace_back(std::move(key), std::nullopt); }

 private:
  friend class Database;
  std::vector<std::pair<std::string, std::optional<std::string>>> changes_;
};

// A lazy write survives the process's death, and becomes durable with the next synced one.
enum class Durability : uint8_t { lazy, synced };

class Database {
 public:
  // Makes the database if the directory has none, and refuses one of a newer format. With
  // `recover`, a damaged write-ahead log is read as far as it is sound, and a copy is kept.
  static Result<std::unique_ptr<Database>> open(const Path& directory, bool recover = false);

  explicit Database(std::unique_ptr<rocksdb::DB> db);
  ~Database();

  [[nodiscard]] Result<std::optional<std::string>> get(const std::string& key) const;

  template <class Record>
  [[nodiscard]] Result<std::optional<Record>> find(const std::string& key) const {
    const auto value = TRY(get(key));
    if (!value) {
      return {std::nullopt};
    }
    return {TRY(decode<Record>(*value))};
  }

  // Visits, in order, up to `limit` records whose keys begin with the prefix.
  using Visit = std::function<Result<void>(std::string_view key, const std::string& value)>;
  Result<void> scan(const std::string& prefix, const Visit& visit, size_t limit = SIZE_MAX) const;

  Result<void> write(const Batch& batch, Durability durability);

 private:
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace stokefs
