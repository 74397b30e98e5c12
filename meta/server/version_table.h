// Datasets: the uploads under way, the published versions, and their indexes.
// Memory changes only after the database has. Every change is safe to repeat.
#pragma once

#include "core/buffer.h"
#include "meta/database/blob_table.h"
#include "meta/protocol/segment.h"
#include "meta/server/leases.h"
#include "meta/server/reaper.h"

namespace stokefs {

constexpr size_t kMaxUploads = 4096;

int64_t unix_ms_now();

class VersionTable {
 public:
  VersionTable(Database& database, BlobTable& blobs, Duration lease)
      : database_(database), blobs_(blobs), leases_(lease), reaper_(database, blobs) {}

  // Every upload gets a whole lease again.
  Result<void> load();

  // By name, then number.
  [[nodiscard]] const std::vector<wire::VersionInfoData>& published() const { return published_; }
  [[nodiscard]] const wire::VersionInfoData* find(const Id& version) const;

  // By id, of all datasets that have a version or an upload, and of a few that had.
  [[nodiscard]] const std::map<Id, std::string>& dataset_names() const { return dataset_names_; }

  // Errc::stale for a version that is not published.
  [[nodiscard]] Result<wire::ManifestData> manifest(const Id& version) const;
  [[nodiscard]] Result<Buffer> segment(const Id& version, uint32_t number) const;

  [[nodiscard]] Result<void> check(const wire::UploadData& upload) const;
  [[nodiscard]] Leases& leases() { return leases_; }
  [[nodiscard]] const Leases& leases() const { return leases_; }
  [[nodiscard]] bool is_uploading(const Id& upload) const { return leases_.all().contains(upload); }
  [[nodiscard]] size_t upload_count() const { return leases_.all().size(); }
  [[nodiscard]] uint8_t replicas_of(const Id& upload) const;  // Which must be open.
  Result<wire::LeaseData> begin(const wire::UploadData& upload);

  // Fails once the upload has been dropped.
  Result<wire::LeaseData> renew(const Id& upload);

  // Segments come in order.
  Result<void> put_segment(const Id& upload, uint32_t number, const Buffer& bytes);
  Result<void> put_members(const wire::MemberPageData& page);
  [[nodiscard]] Result<wire::MemberPageData> members(const Id& upload, uint32_t number) const;

  // Gives the new version, or the newest if that stands for it.
  Result<wire::VersionInfoData> publish(const wire::PublishRequestData& request);

  Result<void> move_index(const wire::MoveIndexRequestData& request);

  // Stores a changed record of a published version.
  Result<void> amend(const wire::VersionInfoData& version, Durability durability);

  // Drops uploads and versions. The blobs that no other refers to are doomed at once if they are
  // few, and else by catch_up(). Unknown ids are passed over.
  Result<void> drop(std::vector<Id> ids, BlobTable::Fate fate = BlobTable::Fate::deleted);

  [[nodiscard]] const Reaper& reaper() const { return reaper_; }

  // Does a slice of what requests have left undone, and says whether there is more.
  Result<bool> catch_up();

  // Whether it was dropped here, with orders to delete its blobs.
  [[nodiscard]] Result<bool> has_ended(const Id& version) const;

  // For when the stores show that this database is an old copy. The blobs stay where they are.
  Result<void> abandon_inherited_uploads();

 private:
  // Of an upload that is to be published.
  struct BlobCount {
    uint64_t blobs = 0;
    Id last;
    bool is_done = false;
  };

  Result<void> count_more(const Id& upload, BlobCount& count) const;
  Result<uint64_t> blob_count(const Id& upload);
  [[nodiscard]] Result<wire::NameRecordData> name_record(const std::string& name) const;

  Result<void> check_complete(const wire::PublishRequestData& request);
  [[nodiscard]] Result<Segment> uploaded_segment(const Id& upload, uint32_t number) const;
  static Result<wire::RootAttributes> root_of(const Segment& first);
  Result<wire::VersionInfoData> confirm(wire::VersionInfoData version,
                                        const wire::PublishRequestData& request);
  void insert(const wire::VersionInfoData& version);
  Result<void> list_dataset_names();

  Database& database_;
  BlobTable& blobs_;
  Leases leases_;
  Reaper reaper_;
  std::map<Id, BlobCount> counts_;
  std::vector<wire::VersionInfoData> published_;
  std::map<Id, std::string> dataset_names_;
};

}  // namespace stokefs
