// Datasets: the uploads under way, the published versions, and their indexes.
// Memory changes only after the database has. Every change is safe to repeat.
#pragma once

#include <map>

#include "core/buffer.h"
#include "meta/blob_table.h"
#include "meta/protocol.h"
#include "meta/segment.h"

namespace stokefs {

class VersionTable {
 public:
  VersionTable(Database& database, BlobTable& blobs, Duration lease)
      : database_(database), blobs_(blobs), lease_(lease) {}

  // Every upload gets a whole lease again.
  Result<void> load();

  // By name, then number.
  [[nodiscard]] const std::vector<wire::VersionInfoData>& published() const { return published_; }
  [[nodiscard]] const wire::VersionInfoData* find(const Id& version) const;

  // Errc::stale for a version that is not published.
  [[nodiscard]] Result<wire::ManifestData> manifest(const Id& version) const;
  [[nodiscard]] Result<Buffer> segment(const Id& version, uint32_t number) const;

  [[nodiscard]] Result<void> check(const wire::UploadData& upload) const;
  [[nodiscard]] bool is_uploading(const Id& upload) const { return uploads_.contains(upload); }
  [[nodiscard]] size_t upload_count() const { return uploads_.size(); }
  [[nodiscard]] uint8_t replicas_of(const Id& upload) const;  // Which must be open.
  Result<wire::LeaseData> begin(const wire::UploadData& upload);

  // Fails once the upload has been dropped.
  Result<wire::LeaseData> renew(const Id& upload);

  // Segments come in order.
  Result<void> put_segment(const Id& upload, uint32_t number, const Buffer& bytes);
  Result<wire::VersionInfoData> publish(const wire::PublishRequestData& request);

  // Drops uploads and versions, and dooms their blobs. Unknown ids are passed over.
  Result<void> drop(std::vector<Id> ids, BlobTable::Fate fate = BlobTable::Fate::deleted);

  // Whether it was dropped here, with orders to delete its blobs.
  [[nodiscard]] Result<bool> has_ended(const Id& version) const;

  // An upload is inherited until it is first renewed after a start. If this database is an old
  // copy, a later one may have published it: so it must not lapse until the stores could have shown
  // that, and if they do, it is abandoned and its blobs stay where they are.
  Result<void> drop_lapsed_uploads(bool inherited_too);
  Result<void> abandon_inherited_uploads();

 private:
  struct OpenUpload {
    wire::UploadData upload;
    Deadline lapses;
    bool is_inherited = false;
  };

  [[nodiscard]] Result<wire::NameRecordData> name_record(const std::string& name) const;
  [[nodiscard]] Result<bool> has_segment(const Id& version, uint32_t number) const;
  [[nodiscard]] Result<void> check_complete(const wire::PublishRequestData& request) const;
  [[nodiscard]] Result<Segment> uploaded_segment(const Id& upload, uint32_t number) const;
  [[nodiscard]] Result<wire::RootAttributes> root_of(const Id& upload) const;
  void insert(const wire::VersionInfoData& version);

  Database& database_;
  BlobTable& blobs_;
  Duration lease_;
  std::map<Id, OpenUpload> uploads_;
  std::vector<wire::VersionInfoData> published_;
};

}  // namespace stokefs
