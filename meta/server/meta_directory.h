// The metadata service's directory, which it locks: its database, and the cluster file in it.
#pragma once

#include "meta/database/replica.h"
#include "meta/server/meta_options.h"
#include "transport/cluster_file.h"

namespace stokefs {

// Beside the database. One that has the second name is whole, and replaces it at the next start.
constexpr const char* kPartialCopyName = "db.copying";
constexpr const char* kWholeCopyName = "db.copied";

class MetaDirectory {
 public:
  // An empty database gets the key of `joined`, or else a new one. Neither is stored yet.
  static Result<std::shared_ptr<MetaDirectory>> open(const MetaOptions& options,
                                                     const std::optional<ClusterFile>& joined = {});

  [[nodiscard]] Path path() const { return file_.path.parent_path(); }
  [[nodiscard]] Database& database() const { return *database_; }
  [[nodiscard]] const ClusterFile& file() const { return file_; }

  // None in an empty database.
  [[nodiscard]] Result<std::optional<wire::ClusterRecordData>> stored_cluster() const;

  // As it is to be stored: with this service's options, and a new id if it has none.
  [[nodiscard]] Result<wire::ClusterRecordData> cluster() const;

  // Both are for the cluster file, which they write.
  Result<void> set_address(const Address& own);
  Result<void> set_services(std::span<const std::string> all);

  // To be called at each tick. An error means that the service should stop.
  Result<void> tend();

  // After the database has failed a write: whether its disk takes them again.
  [[nodiscard]] bool may_reopen() const;

 private:
  Fd lock_;
  Fd hold_;
  std::unique_ptr<Database> database_;
  ClusterFile file_;
  std::optional<bool> chosen_encryption_;
  bool was_file_missing_ = false;
};

}  // namespace stokefs
