// A consistent copy of the metadata in one file: serving it, saving it, and making a database of
// it. docs/formats.md has the layout.
#pragma once

#include <map>

#include "meta/database/database.h"
#include "meta/protocol/meta_client.h"

namespace stokefs {

constexpr uint32_t kBackupFormat = 1;
constexpr const char* kBackupName = "metadata.backup";

// The service's side: the snapshots that are being read. It must not outlive the database.
class BackupSource {
 public:
  BackupSource(const Database& database, const Id& cluster)
      : database_(database), cluster_(cluster) {}

  Result<wire::BackupPageData> page(const wire::BackupRequestData& request);
  void drop_idle();

 private:
  struct Reading {
    std::unique_ptr<Database::Snapshot> snapshot;
    Deadline lapses;
  };

  const Database& database_;
  Id cluster_;
  std::map<Id, Reading> readings_;
};

struct SavedBackup {
  Path file;
  uint64_t versions = 0;
  uint64_t bytes = 0;
};

// Durable when it returns. Replaces, in one step, an earlier backup of the same cluster.
Result<SavedBackup> save_backup(MetaClient& meta, const Path& directory, Duration patience);

// From the file or its directory, makes the database, which must not exist, whole or not at all.
// Stages and sessions that were under way are forgotten, and their blobs left alone.
Result<void> restore_backup(const Path& backup, const Path& database_directory);

}  // namespace stokefs
