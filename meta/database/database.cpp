#include "meta/database/database.h"

#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/listener.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>
#include <rocksdb/version.h>
#include <rocksdb/write_batch.h>
#include <sys/statvfs.h>

#include <array>
#include <cstdio>

#include "core/ageing.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr uint64_t kSpareBytes = 16 * kMiB;

// A scan steps over each deleted key until that has been flushed and compacted away, and a drain
// scans its list of changes for every round. So no run of them may stay much longer than this.
constexpr size_t kMostDeletedKeys = 65536;

// RocksDB's own recovery from a full disk goes on with the log that has failed, and can abort.
class NoAutomaticRecovery final : public rocksdb::EventListener {
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* recovers) override {
    *recovers = false;
  }
};

// RocksDB's own log is a file beside the database, and writing to that on a full disk can abort.
class ErrorLog final : public rocksdb::Logger {
 public:
  ErrorLog() : Logger(rocksdb::ERROR_LEVEL) {}

  void Logv(const char* /*format*/, va_list /*values*/) override {}

  void Logv(const rocksdb::InfoLogLevel level, const char* format, va_list values) override {
    if (level == rocksdb::ERROR_LEVEL || level == rocksdb::FATAL_LEVEL) {
      std::array<char, 1024> line{};
      std::ignore = std::vsnprintf(line.data(), line.size(), format, values);
      log::error("RocksDB: {}", line.data());
    }
  }
};

class LastingFiles final : public rocksdb::FileSystemWrapper {
 public:
  LastingFiles() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  [[nodiscard]] const char* Name() const override { return "LastingFiles"; }

  rocksdb::IOStatus NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* file,
                                    rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->NewWritableFile(name, options, file, debug);
    exempt_from_ageing(name);
    return status;
  }
};

Result<void> checked(const rocksdb::Status& status) {
  if (status.ok()) {
    return {};
  }
  return fail(status.IsNoSpace() ? Errc::no_space : Errc::io, "the metadata database failed: {}",
              status.ToString());
}

rocksdb::Options pinned_options() {
  // Newer releases of RocksDB default to tables that 7.8 cannot read, and not every build has
  // every compression library.
  rocksdb::BlockBasedTableOptions tables;
  tables.format_version = 5;
  tables.checksum = rocksdb::kCRC32c;
  static rocksdb::Env* env = rocksdb::NewCompositeEnv(std::make_shared<LastingFiles>()).release();
  rocksdb::Options options;
  options.env = env;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  options.compression = rocksdb::kNoCompression;
  options.create_if_missing = true;
  // By default a damaged log record silently drops every later write, published versions included.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.allow_fallocate = false;
  options.info_log = std::make_shared<ErrorLog>();
  options.max_open_files = 256;
  options.table_properties_collector_factories.push_back(
      rocksdb::NewCompactOnDeletionCollectorFactory(kMostDeletedKeys / 2, kMostDeletedKeys / 4));
  options.listeners.push_back(std::make_shared<NoAutomaticRecovery>());
  return options;
}

Result<void> copy_aside(const Path& directory) {
  const Path copy = fmt::format("{}.before-recovery-{}-{:.8}", directory.native(),
                                std::time(nullptr), Id::random().hex());
  TRY(make_private_directory(copy));
  std::error_code problem;
  std::filesystem::copy(directory, copy, problem);
  if (problem) {
    return os_error(problem.value(), "cannot keep a copy in " + quote(copy.native()));
  }
  log::warning("recovering; the database as it was is kept in {}", quote(copy.native()));
  return {};
}

Result<void> check_format(Database& database, const Path& directory) {
  const std::string key = key_of(Table::format);
  const auto stored = TRY(database.get(key));
  if (!stored) {
    return database.put(key, std::to_string(kDatabaseFormat), Durability::synced);
  }
  if (const uint32_t format = TRY(database.format()); format == 0 || format > kDatabaseFormat) {
    return fail(Errc::unsupported,
                "the metadata in {} has format {} and this release reads format {}.\n"
                "Upgrade StokeFS.",
                quote(directory.native()), *stored, kDatabaseFormat);
  }
  return {};
}

}  // namespace

std::string key_of(Table table, std::string_view name) {
  return std::string(1, static_cast<char>(table)).append(name);
}

std::string key_of(Table table, const Id& id) {
  return key_of(table, text_of(memory_of(id)));
}

std::string key_of(Table table, const Id& first, const Id& second) {
  return key_of(table, first).append(text_of(memory_of(second)));
}

std::string key_of(Table table, const Id& id, uint32_t number) {
  const uint32_t big_endian = __builtin_bswap32(number);
  return key_of(table, id).append(text_of(memory_of(big_endian)));
}

Id last_id_of(std::string_view key) {
  return key.size() < sizeof(Id) ? Id() : load<Id>(bytes_of(key).last(sizeof(Id)));
}

Database::Database(std::shared_ptr<rocksdb::DB> db) : db_(std::move(db)) {}

Database::~Database() {
  if (moment_ != nullptr) {
    db_->ReleaseSnapshot(moment_);
  }
}

std::unique_ptr<Database> Database::frozen() const {
  auto view = std::make_unique<Database>(db_);
  view->moment_ = db_->GetSnapshot();
  return view;
}

Result<std::unique_ptr<Database>> Database::open(const Path& directory, bool recover) {
  TRY(make_private_directory(directory));  // It holds the cluster's key.
  for (const std::string& name : TRY(list_directory(directory))) {
    exempt_from_ageing(directory / name);
  }
  rocksdb::Options options = pinned_options();
  if (recover) {
    TRY(copy_aside(directory));
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
  }
#if ROCKSDB_MAJOR >= 10
  std::unique_ptr<rocksdb::DB> db;
  const rocksdb::Status status = rocksdb::DB::Open(options, directory.native(), &db);
#else
  rocksdb::DB* opened = nullptr;
  const rocksdb::Status status = rocksdb::DB::Open(options, directory.native(), &opened);
  std::unique_ptr<rocksdb::DB> db(opened);
#endif
  if (const auto outcome = checked(status); !outcome) {
    Error error = outcome.error().within("cannot open " + quote(directory.native()));
    error.code = status.IsCorruption() ? Errc::damaged : error.code;
    return status.IsCorruption() && !recover
               ? error.with_remedy(
                     "A power cut can leave the end of its log damaged. To keep all that "
                     "comes before the damage, run stokefs meta once with --recover.")
               : error;
  }
  auto database = std::make_unique<Database>(std::move(db));
  TRY(check_format(*database, directory));
  return database;
}

Result<std::optional<std::string>> Database::get(const std::string& key) const {
  std::string value;
  rocksdb::ReadOptions options;
  options.snapshot = moment_;
  const rocksdb::Status status = db_->Get(options, key, &value);
  if (status.IsNotFound()) {
    return {std::nullopt};
  }
  TRY(checked(status));
  return {std::move(value)};
}

Result<uint32_t> Database::format() const {
  return parse_number<uint32_t>(TRY(get(key_of(Table::format))).value_or("")).value_or(0);
}

Result<void> Database::scan(const std::string& prefix, const Visit& visit, size_t limit,
                            const std::string& after) const {
  // Without a bound, the iterator would wade through the deleted keys that follow the prefix.
  std::string beyond = prefix.substr(0, prefix.find_last_not_of('\xFF') + 1);
  ++beyond.back();
  const rocksdb::Slice bound(beyond);
  rocksdb::ReadOptions options;
  options.snapshot = moment_;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(options));
  for (cursor->Seek(std::max(prefix, after + '\0')); cursor->Valid() && limit > 0;
       cursor->Next(), --limit) {
    TRY(visit(cursor->key().ToStringView(), cursor->value().ToString()));
  }
  return checked(cursor->status());
}

Database::Snapshot::Snapshot(std::unique_ptr<rocksdb::Iterator> cursor)
    : cursor_(std::move(cursor)) {}

Database::Snapshot::~Snapshot() = default;

Result<bool> Database::Snapshot::scan(const std::string& after, size_t bytes, const Visit& visit) {
  for (cursor_->Seek(after + '\0'); cursor_->Valid() && bytes > 0; cursor_->Next()) {
    TRY(visit(cursor_->key().ToStringView(), cursor_->value().ToString()));
    bytes = minus_or_zero(bytes, cursor_->key().size() + cursor_->value().size());
  }
  TRY(checked(cursor_->status()));
  return !cursor_->Valid();
}

std::unique_ptr<Database::Snapshot> Database::snapshot() const {
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  return std::make_unique<Snapshot>(std::unique_ptr<rocksdb::Iterator>(db_->NewIterator(options)));
}

Result<void> Database::sync_locally() {
  const std::scoped_lock lock(sync_mutex_);
  TRY(check_writable());
  return note(checked(db_->SyncWAL()));
}

Result<void> Database::check_writable() const {
  const std::scoped_lock lock(writable_mutex_);
  return writable_;
}

Result<void> Database::note(const Result<void>& written) {
  if (written) {
    return {};
  }
  const std::scoped_lock lock(writable_mutex_);
  if (writable_) {
    writable_ = Error(Errc::unavailable, written.error().message);
  }
  return writable_;
}

bool Database::has_room_to_reopen() const {
  uint64_t logged_bytes = 0;
  db_->GetIntProperty(rocksdb::DB::Properties::kCurSizeAllMemTables, &logged_bytes);
  return free_bytes() >= logged_bytes + kSpareBytes;
}

uint64_t Database::free_bytes() const {
  struct statvfs disk{};
  return statvfs(db_->GetName().c_str(), &disk) == 0 ? uint64_t{disk.f_bavail} * disk.f_frsize : 0;
}

Result<void> Database::put(std::string key, std::string value, Durability durability) {
  Batch batch;
  batch.put(std::move(key), std::move(value));
  return write(batch, durability);
}

Result<void> Database::write(const Batch& batch, Durability durability) {
  if (batch.changes().empty()) {
    return {};
  }
  return has_log() ? log_->write(batch) : write_locally(batch, durability);
}

Result<void> Database::write_locally(const Batch& batch, Durability durability) {
  rocksdb::WriteBatch changes;
  for (const auto& [key, value] : batch.changes()) {
    TRY(checked(value ? changes.Put(key, *value) : changes.Delete(key)));
    unflushed_deletions_ += value ? 0 : 1;
  }
  // Where RocksDB has its assertions, as in Debian, it aborts if a sync meets a write that has just
  // failed. So on a disk that is nearly full they take turns.
  std::unique_lock no_sync(sync_mutex_, std::defer_lock);
  if (free_bytes() < changes.GetDataSize() + kSpareBytes) {
    no_sync.lock();
  }
  TRY(check_writable());
  rocksdb::WriteOptions options;
  options.sync = durability == Durability::synced;
  ++writes_;
  TRY(note(checked(db_->Write(options, &changes))));
  if (unflushed_deletions_ >= kMostDeletedKeys && has_room_to_reopen()) {
    unflushed_deletions_ = 0;
    rocksdb::FlushOptions in_background;
    in_background.wait = false;
    in_background.allow_write_stall = true;
    std::ignore = db_->Flush(in_background);  // The next write tells of a failure.
  }
  return {};
}

}  // namespace stokefs
