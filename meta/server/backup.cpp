#include "meta/server/backup.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/checksum.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/database/replica.h"
#include "meta/server/version_table.h"
#include "meta/volume/session_table.h"

namespace stokefs {
namespace {

constexpr uint32_t kBackupMagic = 0x4D4B5453;  // "STKM"
constexpr size_t kPageTargetBytes = 1 * kMiB;
constexpr size_t kMaxReadings = 8;
constexpr Duration kIdleTime = 60s;
constexpr Duration kTimeToRepeatLastPage = 2s;

struct FileHeader {
  uint32_t magic = kBackupMagic;
  uint32_t format = kBackupFormat;
  Id backup;
};

struct PageHeader {
  uint32_t bytes = 0;
  uint32_t crc = 0;  // Placed: of the backup's id and this header's offset.
};

class BackupReader {
 public:
  static Result<BackupReader> open(const Path& path) {
    BackupReader reader;
    reader.fd_ = TRY(open_file(path, O_RDONLY));
    const auto taken = reader.take<FileHeader>();
    const FileHeader header = taken ? *taken : FileHeader{.magic = 0};
    if (header.magic != kBackupMagic) {
      return fail(Errc::damaged, "it is not a backup of StokeFS");
    }
    if (header.format != kBackupFormat) {
      return fail(Errc::unsupported,
                  "it has format {} and this release reads format {}.\nUpgrade StokeFS.",
                  header.format, kBackupFormat);
    }
    reader.backup_ = header.backup;
    return reader;
  }

  Result<wire::BackupPageData> next() {
    const uint64_t start = offset_;
    const auto header = TRY(take<PageHeader>());
    std::string page(std::min<size_t>(header.bytes, kMessageLimits.body_bytes), '\0');
    TRY(fill({reinterpret_cast<uint8_t*>(page.data()), page.size()}));
    if (placed_crc32c(backup_, start, bytes_of(page)) != header.crc) {
      return fail(Errc::damaged, "it is damaged after byte {}", start);
    }
    return decode<wire::BackupPageData>(page);
  }

 private:
  Result<void> fill(MutableBytes into) {
    if (TRY(read_at(fd_.get(), into, offset_)) < into.size()) {
      return fail(Errc::damaged, "it is damaged or cut short after byte {}", offset_);
    }
    offset_ += into.size();
    return {};
  }

  template <class Header>
  Result<Header> take() {
    std::array<uint8_t, sizeof(Header)> bytes{};
    TRY(fill(bytes));
    return load<Header>(bytes);
  }

  Fd fd_;
  Id backup_;
  uint64_t offset_ = 0;
};

// What is there may be the only way back to another cluster's data.
Result<void> check_replaceable(const Path& file, const Id& cluster) {
  auto reader = BackupReader::open(file);
  if (!reader && reader.error().code == Errc::not_found) {
    return {};
  }
  if (const auto page = reader ? reader->next() : reader.error();
      !page || page->cluster != cluster) {
    return fail(Errc::conflict,
                "{} is there already, and is not a backup of this cluster.\n"
                "Choose another directory, or remove that file.",
                quote(file.native()));
  }
  return {};
}

Result<void> write_pages(MetaClient& meta, int fd, const Id& backup, Duration patience,
                         SavedBackup& saved) {
  const auto append = [&](Bytes bytes) {
    return write_at(fd, bytes, std::exchange(saved.bytes, saved.bytes + bytes.size()));
  };
  TRY(append(memory_of(FileHeader{.backup = backup})));
  for (wire::BackupRequestData request{.backup = backup};;) {
    const wire::BackupPageData page = TRY(meta.ask(meta_rpc::kBackup, request, patience));
    if (request.after.empty()) {
      TRY(check_replaceable(saved.file, page.cluster));
    }
    const std::string encoded = encode(page);
    TRY(append(memory_of(PageHeader{static_cast<uint32_t>(encoded.size()),
                                    placed_crc32c(backup, saved.bytes, bytes_of(encoded))})));
    TRY(append(bytes_of(encoded)));
    for (const wire::KeyValueData& record : page.records) {
      saved.versions += record.key.starts_with(key_of(Table::version)) ? 1 : 0;
      request.after = record.key;
    }
    if (page.last) {
      return {};
    }
  }
}

Result<void> fill_database(BackupReader reader, const Path& directory) {
  const auto database = TRY(Database::open(directory));
  for (bool is_whole = false; !is_whole;) {
    wire::BackupPageData page = TRY(reader.next());
    Batch batch;
    for (wire::KeyValueData& record : page.records) {
      batch.put(std::move(record.key), std::move(record.value));
    }
    TRY(database->write(batch, Durability::synced));
    is_whole = page.last;
  }
  return {};
}

Result<void> forget_uploads(const Path& directory) {
  const auto database = TRY(Database::open(directory));  // Which checks the restored format.
  TRY(Replica(*database).forget_log());
  BlobTable blobs(*database);
  TRY(blobs.load());
  VersionTable versions(*database, blobs, {});
  TRY(versions.load());
  TRY(versions.abandon_inherited_uploads());
  scratch::VolumeTable volumes(*database, blobs);
  TRY(volumes.load());
  scratch::SessionTable sessions(*database, blobs, volumes, {});
  TRY(sessions.load());
  return sessions.abandon_inherited();
}

}  // namespace

Result<wire::BackupPageData> BackupSource::page(const wire::BackupRequestData& request) {
  if (!readings_.contains(request.backup)) {
    if (!request.after.empty()) {
      return fail(Errc::stale,
                  "the metadata service restarted, or tired of waiting.\nRun the command again.");
    }
    if (readings_.size() >= kMaxReadings) {
      return fail(Errc::unavailable, "{} backups are already under way", kMaxReadings);
    }
    readings_[request.backup].snapshot = database_.snapshot();
  }
  Reading& reading = readings_[request.backup];
  wire::BackupPageData page{.cluster = cluster_};
  page.last = TRY(
      reading.snapshot->scan(request.after, kPageTargetBytes,
                             [&](std::string_view key, const std::string& value) -> Result<void> {
                               page.records.push_back({.key = std::string(key), .value = value});
                               return {};
                             }));
  reading.lapses = Clock::now() + (page.last ? kTimeToRepeatLastPage : kIdleTime);
  return page;
}

void BackupSource::drop_idle() {
  std::erase_if(readings_, [](const auto& each) { return each.second.lapses < Clock::now(); });
}

Result<SavedBackup> save_backup(MetaClient& meta, const Path& directory, Duration patience) {
  TRY(make_private_directory(directory));  // A backup holds the cluster's key.
  const Id backup = Id::random();
  SavedBackup saved{.file = absolute_path(directory) / kBackupName};
  const Path written = fmt::format("{}.partial-{}", saved.file.native(), backup.hex());
  const Fd fd = TRY(open_file(written, O_WRONLY | O_CREAT | O_EXCL));
  auto outcome = write_pages(meta, fd.get(), backup, patience, saved);
  outcome = outcome ? commit_file(fd.get(), written, saved.file) : outcome;
  if (!outcome) {
    unlink(written.c_str());
    return outcome.error();
  }
  return saved;
}

Result<void> restore_backup(const Path& backup, const Path& database_directory) {
  std::error_code problem;
  const Path file =
      std::filesystem::is_regular_file(backup, problem) ? backup : backup / kBackupName;
  const Path partial = database_directory.native() + ".restoring";
  const auto restored = [&]() -> Result<void> {
    if (std::filesystem::exists(database_directory, problem)) {
      return fail(Errc::conflict,
                  "{} exists.\nTo go on with it, leave out --restore. To go back to the backup, "
                  "move it away first, or give another --dir.",
                  quote(database_directory.native()));
    }
    std::filesystem::remove_all(partial, problem);
    TRY(fill_database(TRY(BackupReader::open(file)), partial));
    TRY(forget_uploads(partial));
    TRY(checked(rename(partial.c_str(), database_directory.c_str()), "rename failed"));
    return sync_directory(absolute_path(database_directory).parent_path());
  }();
  if (!restored) {
    std::filesystem::remove_all(partial, problem);
    return restored.error().within("cannot restore " + quote(file.native()));
  }
  log::info("restored the metadata from {}", quote(file.native()));
  return {};
}

}  // namespace stokefs
