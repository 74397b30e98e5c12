// The metadata service's RocksDB directory, and the keys in it. docs/formats.md lists them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/id.h"
#include "transport/common/codec.h"

namespace rocksdb {
class DB;
class Iterator;
class Snapshot;
}  // namespace rocksdb

namespace stokefs {

constexpr uint32_t kDatabaseFormat = 6;
constexpr const char* kDatabaseName = "db";  // Within the service's directory.

// A key is one of these letters, then ids, a name or a number.
enum class Table : char {
  account = 'A',
  blob = 'B',
  cluster = 'C',
  doomed = 'D',
  session = 'E',
  format = 'F',
  outcome = 'G',
  held = 'H',
  grant = 'I',
  job = 'J',
  known_mark = 'K',
  last_mark = 'L',
  manifest = 'M',
  name = 'N',
  volume = 'O',
  members = 'P',
  receipt = 'Q',
  reference = 'R',
  segment = 'S',
  store = 'T',
  upload = 'U',
  version = 'V',
  scratch = 'W',
  ended = 'X',
  freed = 'Y',
  dropped = 'Z',
  backing = 'b',
  loaded = 'l',
  owner = 'o',
  position = 'p',
  ceiling = 'q',
  recipe = 'r',
  undo = 'u',
  witnesses = 'w',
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
  using Changes = std::vector<std::pair<std::string, std::optional<std::string>>>;

  void put(std::string key, std::string value) {
    changes_.emplace_back(std::move(key), std::move(value));
  }
  void erase(std::string key) { changes_.emplace_back(std::move(key), std::nullopt); }

  [[nodiscard]] const Changes& changes() const { return changes_; }

 private:
  Changes changes_;
};

// Takes over a database's writes, to make them durable elsewhere than on its disk. Whoever sets
// one must hold back all that rests on a write until the log has it.
class WriteLog {
 public:
  virtual ~WriteLog() = default;

  virtual Result<void> write(const Batch& batch) = 0;

  // Work that nobody waits for should then pause, since all replies queue behind its writes.
  [[nodiscard]] virtual bool is_backlogged() const = 0;
};

// A lazy write survives the process's death, and becomes durable with the next synced one.
enum class Durability : uint8_t { lazy, synced };

class Database {
 public:
  using Visit = std::function<Result<void>(std::string_view key, const std::string& value)>;

  // All records as they were when it was made. It must not outlive its database.
  class Snapshot {
   public:
    explicit Snapshot(std::unique_ptr<rocksdb::Iterator> cursor);
    ~Snapshot();

    // Visits about `bytes` of the records that follow a key, and says whether there are no more.
    Result<bool> scan(const std::string& after, size_t bytes, const Visit& visit);

   private:
    std::unique_ptr<rocksdb::Iterator> cursor_;
  };

  // Makes the database if the directory has none, and refuses one of a newer format. With
  // `recover`, a damaged write-ahead log is read as far as it is sound, and a copy is kept.
  static Result<std::unique_ptr<Database>> open(const Path& directory, bool recover = false);

  explicit Database(std::shared_ptr<rocksdb::DB> db);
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

  // Visits, in order, up to `limit` records whose keys begin with the prefix and follow `after`.
  Result<void> scan(const std::string& prefix, const Visit& visit, size_t limit = SIZE_MAX,
                    const std::string& after = {}) const;

  // For a table that is small enough to keep in memory.
  template <class Record>
  Result<std::vector<Record>> read_all(Table table) const {
    std::vector<Record> records;
    TRY(scan(key_of(table), [&](std::string_view, const std::string& value) -> Result<void> {
      records.push_back(TRY(decode<Record>(value)));
      return {};
    }));
    return records;
  }

  [[nodiscard]] std::unique_ptr<Snapshot> snapshot() const;

  // For get() and scan() of the records as they are now.
  [[nodiscard]] std::unique_ptr<Database> frozen() const;

  // Of what is stored, which may be older than kDatabaseFormat.
  [[nodiscard]] Result<uint32_t> format() const;

  Result<void> write(const Batch& batch, Durability durability);
  Result<void> put(std::string key, std::string value, Durability durability);

  // Null for none. With one, write() and sync() leave durability to it.
  void set_log(WriteLog* log) { log_ = log; }
  [[nodiscard]] bool has_log() const { return log_ != nullptr; }
  [[nodiscard]] bool is_backlogged() const { return has_log() && log_->is_backlogged(); }

  // These pass the log by.
  Result<void> write_locally(const Batch& batch, Durability durability);
  Result<void> sync_locally();

  // Those since it was opened, and one for what a killed process may have left unsynced.
  [[nodiscard]] uint64_t writes() const { return writes_; }

  // Makes the lazy writes so far durable. Any thread may call it.
  Result<void> sync() { return has_log() ? Result<void>() : sync_locally(); }

  // After one failed write or sync, nobody knows what the log holds. So all later ones fail too,
  // with Errc::unavailable, until the database has been opened again. Reading goes on.
  [[nodiscard]] Result<void> check_writable() const;

  // Opening it writes out what is only in its log.
  [[nodiscard]] bool has_room_to_reopen() const;

 private:
  [[nodiscard]] uint64_t free_bytes() const;
  Result<void> note(const Result<void>& written);

  std::shared_ptr<rocksdb::DB> db_;
  const rocksdb::Snapshot* moment_ = nullptr;
  WriteLog* log_ = nullptr;
  uint64_t writes_ = 1;
  size_t unflushed_deletions_ = 0;
  std::mutex sync_mutex_;
  mutable std::mutex writable_mutex_;
  Result<void> writable_;
};

}  // namespace stokefs
