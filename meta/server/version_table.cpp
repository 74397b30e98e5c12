#include "meta/server/version_table.h"

#include <algorithm>
#include <tuple>

#include "core/acl.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/database/history.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr size_t kMaxHostBytes = 255;
constexpr size_t kBlobsPerCount = 16384;

Error incomplete() {
  return fail(Errc::io, "the index is incomplete.\nRun the command again.");
}

wire::ManifestData manifest_of(const wire::PublishRequestData& request) {
  return request.manifest.empty()
             ? wire::ManifestData{.entries = request.entries, .starts = request.starts}
             : request.manifest.front();
}

Error removed() {
  return fail(Errc::stale, "the version has been removed");
}

}  // namespace

int64_t unix_ms_now() {
  return std::chrono::system_clock::now().time_since_epoch() / 1ms;
}

Result<void> VersionTable::load() {
  TRY(reaper_.load());
  for (auto& version : TRY(database_.read_all<wire::VersionInfoData>(Table::version))) {
    if (version.used_unix_ms == 0) {
      version.used_unix_ms = version.staged_unix_s * 1000;
    }
    insert(version);
  }
  for (const auto& upload : TRY(database_.read_all<wire::UploadData>(Table::upload))) {
    leases_.add(upload, true);
  }
  return list_dataset_names();
}

Result<void> VersionTable::list_dataset_names() {
  std::map<Id, std::string> names;
  for (const wire::VersionInfoData& version : published_) {
    names[version.dataset] = version.name;
  }
  for (const auto& [id, open] : leases_.all()) {
    names[TRY(name_record(open.upload.name)).dataset] = open.upload.name;
  }
  dataset_names_ = std::move(names);
  return {};
}

void VersionTable::insert(const wire::VersionInfoData& version) {
  const auto order = [](const wire::VersionInfoData& each) {
    return std::tie(each.name, each.number);
  };
  published_.insert(std::ranges::upper_bound(published_, order(version), {}, order), version);
}

const wire::VersionInfoData* VersionTable::find(const Id& version) const {
  const auto found = std::ranges::find(published_, version, &wire::VersionInfoData::id);
  return found == published_.end() ? nullptr : &*found;
}

Result<wire::ManifestData> VersionTable::manifest(const Id& version) const {
  auto manifest = TRY(database_.find<wire::ManifestData>(key_of(Table::manifest, version)));
  if (!manifest) {
    return removed();
  }
  return std::move(*manifest);
}

Result<Buffer> VersionTable::segment(const Id& version, uint32_t number) const {
  if (find(version) == nullptr) {
    return removed();
  }
  const auto bytes = TRY(database_.get(key_of(Table::segment, version, number)));
  if (!bytes && !TRY(manifest(version)).blobs.empty()) {
    return fail(Errc::overtaken, "the index has moved to the stores");
  }
  if (!bytes) {
    return fail(Errc::damaged, "segment {} of the index is missing", number);
  }
  return Buffer::copy_of(bytes_of(*bytes));
}

Result<wire::NameRecordData> VersionTable::name_record(const std::string& name) const {
  return TRY(database_.find<wire::NameRecordData>(key_of(Table::name, name)))
      .value_or(wire::NameRecordData{.dataset = Id::random()});
}

Result<void> VersionTable::check(const wire::UploadData& upload) const {
  TRY(check_dataset_name(upload.name));
  if (upload.source.size() > meta_rpc::kMaxSourceBytes || upload.host.size() > kMaxHostBytes) {
    return fail(Errc::invalid, "the description of its source is too long");
  }
  if (upload.replicas > meta_rpc::kMaxReplicas) {
    return fail(Errc::invalid, "a version can have at most {} replicas", meta_rpc::kMaxReplicas);
  }
  if (published_.size() >= meta_rpc::kMaxVersions) {
    return fail(Errc::no_space,
                "a cluster can have at most {} versions.\nRemove some with: stokefs rm",
                meta_rpc::kMaxVersions);
  }
  const auto newest = VersionName{.name = upload.name}.find(published_);
  if (newest && !upload.replace && newest->source_digest != upload.source_digest) {
    return fail(Errc::conflict,
                "{} was staged from another source, {}.\n"
                "Choose another name, or add --replace to make this its next version.",
                label_of(*newest), quote(newest->source));
  }
  return {};
}

uint8_t VersionTable::replicas_of(const Id& upload) const {
  return std::max<uint8_t>(1, leases_.all().at(upload).upload.replicas);
}

Result<wire::LeaseData> VersionTable::begin(const wire::UploadData& upload) {
  if (!is_uploading(upload.id)) {
    TRY(check(upload));
    if (upload.id.empty() || find(upload.id) != nullptr || TRY(has_ended(upload.id))) {
      return fail(Errc::invalid, "the upload's id is taken");
    }
    if (upload_count() >= kMaxUploads) {
      return fail(Errc::unavailable, "{} stages are already under way", kMaxUploads);
    }
    if (dataset_names_.size() > 2 * (published_.size() + upload_count())) {
      TRY(list_dataset_names());
    }
    const wire::NameRecordData name = TRY(name_record(upload.name));
    Batch batch;
    batch.put(key_of(Table::name, upload.name), encode(name));
    batch.put(key_of(Table::upload, upload.id), encode(upload));
    TRY(database_.write(batch, Durability::synced));
    leases_.add(upload, false);
    dataset_names_[name.dataset] = upload.name;
  }
  return renew(upload.id);
}

Result<wire::LeaseData> VersionTable::renew(const Id& upload) {
  const wire::UploadData& open = TRY(leases_.renew(upload))->upload;
  return wire::LeaseData{.dataset = TRY(name_record(open.name)).dataset,
                         .lease_ms = static_cast<uint64_t>(leases_.lease() / 1ms),
                         .replicas = open.replicas};
}

Result<void> VersionTable::put_segment(const Id& upload, uint32_t number, const Buffer& bytes) {
  TRY(renew(upload));
  TRY(Segment::open(bytes, upload, number));
  // Lazy writes are lost last first, so this keeps a version's segments free of gaps.
  if (number > 0 && !TRY(database_.get(key_of(Table::segment, upload, number - 1)))) {
    return fail(Errc::io, "the metadata service lost part of the index.\nRun the command again.");
  }
  return database_.put(key_of(Table::segment, upload, number), std::string(text_of(bytes.bytes())),
                       Durability::lazy);
}

Result<void> VersionTable::put_members(const wire::MemberPageData& page) {
  TRY(renew(page.upload));
  return database_.put(key_of(Table::members, page.upload, page.number), page.members,
                       Durability::lazy);
}

Result<wire::MemberPageData> VersionTable::members(const Id& upload, uint32_t number) const {
  auto members = TRY(database_.get(key_of(Table::members, upload, number)));
  if (!members) {
    return fail(Errc::stale, "another part's list of members is gone.\nRun the command again.");
  }
  return wire::MemberPageData{.upload = upload, .number = number, .members = std::move(*members)};
}

Result<Segment> VersionTable::uploaded_segment(const Id& upload, uint32_t number) const {
  const auto bytes = TRY(database_.get(key_of(Table::segment, upload, number)));
  if (!bytes) {
    return incomplete();
  }
  return Segment::open(Buffer::copy_of(bytes_of(*bytes)), upload, number);
}

Result<void> VersionTable::count_more(const Id& upload, BlobCount& count) const {
  const std::vector<Id> slice = TRY(blobs_.blobs_of(upload, kBlobsPerCount, count.last));
  count.blobs += slice.size();
  count.last = slice.empty() ? count.last : slice.back();
  count.is_done = slice.size() < kBlobsPerCount;
  return {};
}

Result<uint64_t> VersionTable::blob_count(const Id& upload) {
  BlobCount& count = counts_[upload];
  TRY(count_more(upload, count));
  if (!count.is_done) {
    return fail(Errc::unavailable, "it is counting the version's blobs");
  }
  return counts_.extract(upload).mapped().blobs;
}

Result<bool> VersionTable::catch_up() {
  const auto counting =
      std::ranges::find_if(counts_, [](const auto& each) { return !each.second.is_done; });
  if (counting != counts_.end()) {
    TRY(count_more(counting->first, counting->second));
    return true;
  }
  TRY(reaper_.step());
  return reaper_.is_busy();
}

Result<void> VersionTable::check_complete(const wire::PublishRequestData& request) {
  const wire::ManifestData manifest = manifest_of(request);
  const bool is_in_blobs = !manifest.blobs.empty();
  if ((is_in_blobs ? manifest.own_segments == 0 : manifest.starts.empty()) ||
      (request.blobs > 0 && TRY(blob_count(request.upload)) != request.blobs)) {
    return incomplete();
  }
  for (const wire::BackingData& backing : request.backing) {
    if (backing.version != request.upload || backing.blobs == 0 ||
        !TRY(database_.get(key_of(Table::recipe, request.upload, backing.blobs - 1)))) {
      return incomplete();
    }
  }
  const auto own =
      static_cast<uint32_t>(is_in_blobs ? manifest.own_segments : manifest.starts.size());
  const Segment last = TRY(uploaded_segment(request.upload, own - 1));
  if (!is_in_blobs && (last.first() != manifest.starts.back() || last.end() != request.entries)) {
    return incomplete();
  }
  return {};
}

Result<wire::RootAttributes> VersionTable::root_of(const Segment& first) {
  if (first.first() != 0) {
    return incomplete();
  }
  const wire::Entry& root = first.at(0);
  const wire::Owner& owner = first.owner(root);
  return wire::RootAttributes(root.mtime_s(), root.mtime_ns(), root.mode(), owner.uid(),
                              owner.gid(), root.links());
}

Result<wire::VersionInfoData> VersionTable::publish(const wire::PublishRequestData& request) {
  const auto done = std::ranges::find_if(published_, [&](const auto& each) {
    return !request.upload.empty() &&
           (each.id == request.upload || each.confirmed_by == request.upload);
  });
  if (done != published_.end()) {
    return *done;
  }
  const wire::UploadData upload = TRY(leases_.renew(request.upload))->upload;
  TRY(check(upload));
  TRY(check_complete(request));
  if (const auto newest = VersionName{.name = upload.name}.find(published_);
      newest && request.may_confirm && newest->number >= request.base_number &&
      newest->tree_state == request.tree_state && newest->replicas >= upload.replicas) {
    return confirm(*newest, request);
  }

  wire::NameRecordData name = TRY(name_record(upload.name));
  const Segment first = TRY(uploaded_segment(upload.id, 0));
  const wire::RootAttributes root = TRY(root_of(first));
  const std::optional<Acl> acl = access_acl_of(first.xattrs(first.at(0)), root.mode());
  const wire::VersionInfoData version{
      .id = upload.id,
      .dataset = name.dataset,
      .name = upload.name,
      .number = ++name.last_number,
      .files = request.files,
      .bytes = request.bytes,
      .entries = request.entries,
      .staged_unix_s = std::time(nullptr),
      .source = upload.source,
      .source_digest = upload.source_digest,
      .root = root,
      .replicas = replicas_of(upload.id),
      .digest = request.digest,
      .source_state = request.source_state,
      .tree_state = request.tree_state,
      .confirmed_by = upload.id,
      .used_unix_ms = unix_ms_now(),
      .ttl_s = request.ttl_s,
      .stager = request.stager,
      .has_xattrs = request.has_xattrs,
      .safe_root_mode = acl ? acl->safe_mode(root.mode()) : root.mode(),
      .is_on_demand = !request.backing.empty(),
      .has_new_index = !request.manifest.empty(),
      .owner = upload.owner};
  Batch batch;
  for (const wire::BackingData& backing : request.backing) {
    batch.put(key_of(Table::backing, version.id), encode(backing));
  }
  add_mark(batch);
  batch.put(key_of(Table::name, version.name), encode(name));
  batch.put(key_of(Table::version, version.id), encode(version));
  batch.put(key_of(Table::manifest, version.id), encode(manifest_of(request)));
  batch.erase(key_of(Table::upload, version.id));
  TRY(database_.write(batch, Durability::synced));

  leases_.erase(version.id);
  leases_.supersede(version);
  insert(version);
  log::info("published {}: {}, {}", label_of(version), count_of(version.files, "file"),
            format_size(version.bytes));
  return version;
}

Result<wire::VersionInfoData> VersionTable::confirm(wire::VersionInfoData version,
                                                    const wire::PublishRequestData& request) {
  version.source_state = request.source_state;
  version.confirmed_by = request.upload;
  version.used_unix_ms = unix_ms_now();
  version.ttl_s = request.ttl_s;
  version.stager = request.stager;
  TRY(amend(version, Durability::lazy));
  TRY(drop({request.upload}));
  leases_.supersede(version);
  return version;
}

Result<void> VersionTable::move_index(const wire::MoveIndexRequestData& request) {
  if (find(request.version) == nullptr || request.manifest.size() != 1) {
    return removed();
  }
  wire::VersionInfoData version = *find(request.version);
  const wire::ManifestData& moved = request.manifest.front();
  if (!version.has_new_index) {
    TRY(renew(request.upload));
    BlobTable::Edit edit;
    for (const Id& blob : moved.blobs) {
      const auto record = TRY(blobs_.find(blob));
      if (!record || !TRY(blobs_.has_receipt(blob))) {
        return incomplete();
      }
      TRY(blobs_.share(edit, version.id, blob, *record));
    }
    const size_t segments = moved.blobs.empty() ? 0 : TRY(manifest(version.id)).starts.size();
    for (uint32_t number = moved.own_segments; number < segments; ++number) {
      edit.batch.erase(key_of(Table::segment, version.id, number));
    }
    version.has_new_index = true;
    edit.batch.put(key_of(Table::manifest, version.id), encode(moved));
    edit.batch.put(key_of(Table::version, version.id), encode(version));
    TRY(blobs_.commit(std::move(edit), Durability::synced));
    *std::ranges::find(published_, version.id, &wire::VersionInfoData::id) = version;
    log::info("the index of {} is now on the stores", label_of(version));
  }
  return drop({request.upload});
}

Result<void> VersionTable::amend(const wire::VersionInfoData& version, Durability durability) {
  const auto found = std::ranges::find(published_, version.id, &wire::VersionInfoData::id);
  STOKEFS_CHECK(found != published_.end());
  TRY(database_.put(key_of(Table::version, version.id), encode(version), durability));
  *found = version;
  return {};
}

Result<void> VersionTable::drop(std::vector<Id> ids, BlobTable::Fate fate) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  std::erase_if(ids, [this](const Id& id) { return find(id) == nullptr && !is_uploading(id); });
  if (ids.empty()) {
    return {};
  }
  Batch batch;
  for (const Id& id : ids) {
    // An inherited upload may have made more blobs, and been published, in a later database.
    if (!is_uploading(id) || !leases_.all().at(id).is_inherited) {
      batch.put(key_of(Table::ended, id), "");
    }
    for (const Table table : {Table::upload, Table::version, Table::manifest}) {
      batch.erase(key_of(table, id));
    }
  }
  TRY(reaper_.take(ids, fate, std::move(batch)));

  for (const Id& id : ids) {
    if (const auto* version = find(id)) {
      log::info("removed {}", label_of(*version));
    }
    leases_.erase(id);
    std::erase_if(published_, [&](const auto& version) { return version.id == id; });
    counts_.erase(id);
  }
  std::ignore = reaper_.step();  // They are dropped all the same, and catch_up() tries again.
  return {};
}

Result<bool> VersionTable::has_ended(const Id& version) const {
  return TRY(database_.get(key_of(Table::ended, version))).has_value();
}

Result<void> VersionTable::abandon_inherited_uploads() {
  std::vector<Id> inherited;
  for (const auto& [id, open] : leases_.all()) {
    if (open.is_inherited) {
      log::warning("forgetting an unfinished stage of {}; its blobs stay on the stores",
                   quote(open.upload.name));
      inherited.push_back(id);
    }
  }
  return drop(inherited, BlobTable::Fate::left_on_stores);
}

}  // namespace stokefs
