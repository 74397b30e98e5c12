#include "meta/meta_service.h"

#include <algorithm>
#include <set>

#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/dataset_name.h"
#include "meta/history.h"
#include "meta/segment.h"

namespace stokefs {
namespace {

constexpr Duration kTick = 250ms;
constexpr Duration kReconnectTime = 2s;  // For clients to say again what they use, after a restart.
constexpr size_t kMaxUsers = 65536;

Result<wire::EmptyData> empty_reply(const Result<void>& outcome) {
  TRY(Result<void>(outcome));
  return wire::EmptyData();
}

Result<void> check_count(size_t blobs) {
  if (blobs > meta_rpc::kMaxBlobsPerRequest) {
    return fail(Errc::invalid, "a request may name at most {} blobs",
                meta_rpc::kMaxBlobsPerRequest);
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<MetaService>> MetaService::start(Transport& transport,
                                                        const MetaOptions& options) {
  Fd lock = TRY(lock_directory(options.directory));
  if (!options.restore.empty()) {
    TRY(restore_backup(options.restore, options.directory / kDatabaseName));
  }
  auto database = TRY(Database::open(options.directory / kDatabaseName, options.recover));
  auto cluster =
      TRY(database->find<wire::ClusterRecordData>(key_of(Table::cluster)))
          .value_or(wire::ClusterRecordData{.id = Id::random(), .key = Key::random().hex()});
  const auto key = Key::from_hex(cluster.key);
  if (!key) {
    return fail(Errc::damaged, "the cluster's key in {} is damaged",
                quote(options.directory.native()));
  }
  std::unique_ptr<MetaService> service(
      new MetaService(transport, options, std::move(lock), std::move(database), cluster.id, *key));
  TRY(service->blobs_.load());
  TRY(service->stores_.load());
  TRY(service->versions_.load());
  if (!service->versions_.published().empty()) {
    service->users_known_from_ = Clock::now() + kReconnectTime;
  }

  const Address bound =
      TRY(service->server_.listen(transport, options.network.listen, cluster.last_port));
  cluster.last_port = bound.port;
  Batch batch;
  batch.put(key_of(Table::cluster), encode(cluster));
  TRY(service->database_->write(batch, Durability::synced));

  service->cluster_file_.meta = TRY(advertised_address(options.network, bound));
  TRY(service->cluster_file_.write());
  service->on_stores_changed();
  service->tick();
  return service;
}

MetaService::MetaService(Transport& transport, const MetaOptions& options, Fd lock,
                         std::unique_ptr<Database> database, const Id& cluster, const Key& key)
    : lock_(std::move(lock)),
      database_(std::move(database)),
      cluster_(cluster),
      cluster_file_{.key = key, .path = absolute_path(options.directory) / kClusterFileName},
      blobs_(*database_),
      stores_(*database_, blobs_, options.repair_after),
      versions_(*database_, blobs_, options.lease),
      copies_(transport.loop(), blobs_, stores_, versions_, options.repair_bytes_per_s),
      backups_(*database_, cluster),
      default_replicas_(options.replicas),
      server_(transport.loop(), key),
      tick_(transport.loop()) {
  serve_readers();
  serve_stages();
  serve_stores();
  server_.answer(meta_rpc::kRemove, [this](const auto& request) { return remove(request); });
  server_.answer(meta_rpc::kRetire, [this](const auto& request) { return retire(request); });
  server_.answer(meta_rpc::kBackup, [this](const auto& request) { return backups_.page(request); });
}

void MetaService::serve_stores() {
  server_.answer(meta_rpc::kHeartbeat, [this](const auto& request) { return hear(request); });
  server_.answer(meta_rpc::kInventory,
                 [this](const auto& inventory) { return copies_.compare(inventory); });
  server_.answer(meta_rpc::kOrphans,
                 [this](const auto& orphans) { return copies_.collect(orphans); });
}

void MetaService::serve_readers() {
  server_.handle(meta_rpc::kWatch,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (request.known == revision_) {
                     watchers_.push_back({exchange, Clock::now() + meta_rpc::kLongestWatch});
                   } else {
                     exchange->template reply<wire::CatalogData>(catalog());
                   }
                 });
  server_.answer(meta_rpc::kGetManifest,
                 [this](const auto& request) { return versions_.manifest(request.version); });
  server_.handle(meta_rpc::kGetSegment,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (const auto bytes = versions_.segment(request.version, request.number)) {
                     exchange->reply(placements(request, *bytes), {*bytes});
                   } else {
                     exchange->refuse(bytes.error());
                   }
                 });
  server_.answer(meta_rpc::kLocate, [this](const auto& request) -> Result<wire::PlacementsData> {
    TRY(check_count(request.blobs.size()));
    return locate(request.blobs);
  });
  server_.answer(meta_rpc::kUse, [this](const wire::UseRequestData& report) {
    users_.erase(report.client);
    if (!report.versions.empty() && users_.size() < kMaxUsers) {
      users_[report.client] = {report, Clock::now() + 3 * meta_rpc::kUseInterval};
    }
    return wire::EmptyData();
  });
}

void MetaService::serve_stages() {
  server_.answer(meta_rpc::kCheckUpload,
                 [this](const auto& upload) { return empty_reply(versions_.check(upload)); });
  server_.answer(meta_rpc::kBeginUpload,
                 [this](const auto& upload) { return begin_upload(upload); });
  server_.answer(meta_rpc::kRenewUpload, [this](const auto& request) -> Result<wire::EmptyData> {
    TRY(versions_.renew(request.version));
    return wire::EmptyData();
  });
  server_.answer(meta_rpc::kAllocate, [this](const auto& request) -> Result<wire::PlacementsData> {
    TRY(check_count(request.blobs.size()));
    return copies_.allocate(request);
  });
  server_.handle(meta_rpc::kPutSegment, [this](const auto& request, const Buffer& bytes,
                                               const auto& exchange) {
    exchange->reply(empty_reply(versions_.put_segment(request.version, request.number, bytes)));
  });
  server_.answer(meta_rpc::kPublish, [this](const auto& request) { return publish(request); });
  server_.answer(meta_rpc::kAbortUpload, [this](const auto& request) {
    // An upload that was published while its reply was lost stays published.
    const bool open = versions_.is_uploading(request.version);
    return empty_reply(open ? versions_.drop({request.version}) : Result<void>());
  });
}

wire::CatalogData MetaService::catalog() const {
  wire::CatalogData catalog{
      .revision = revision_,
      .versions = versions_.published(),
      .stores = stores_.list(),
      .ailing = copies_.ailing(),
      .health_is_unknown = !copies_.has_surveyed() && !versions_.published().empty()};
  std::set<Id> used;
  for (const auto& [client, user] : users_) {
    used.insert(user.report.versions.begin(), user.report.versions.end());
  }
  for (const wire::VersionInfoData& version : catalog.versions) {
    if (used.contains(version.id)) {
      catalog.in_use.push_back(version.id);
    }
  }
  return catalog;
}

Result<wire::PlacementsData> MetaService::placements(const wire::SegmentRequestData& request,
                                                     const Buffer& bytes) const {
  const Segment segment = TRY(Segment::open(bytes, request.version, request.number));
  std::vector<Id> blobs(segment.blob_count());
  std::ranges::generate(blobs, [&, next = size_t{0}]() mutable { return segment.blob(next++); });
  return locate(blobs);
}

Result<wire::PlacementsData> MetaService::locate(std::span<const Id> blobs) const {
  wire::PlacementsData placements;
  for (const Id& blob : blobs) {
    placements.blobs.push_back({.stores = TRY(blobs_.stores_of(blob))});
  }
  return placements;
}

Result<wire::LeaseData> MetaService::begin_upload(wire::UploadData upload) {
  upload.replicas = upload.replicas == 0 ? default_replicas_ : upload.replicas;
  if (!versions_.is_uploading(upload.id) && upload.stored_bytes > 0) {
    const auto room = stores_.check_room(upload.stored_bytes, upload.replicas);
    if (!room && room.error().code == Errc::no_space && versions_.upload_count() > 0) {
      return room.error().with_remedy(
          "Other stages hold space too; one that was killed gives it back within minutes.");
    }
    TRY(Result<void>(room));
  }
  return versions_.begin(upload);
}

Result<wire::PublishedData> MetaService::publish(const wire::PublishRequestData& request) {
  const wire::VersionInfoData version = TRY(versions_.publish(request));
  copies_.on_publication();
  announce_change();
  wire::PublishedData published{.number = version.number, .replicas = version.replicas};
  for (const wire::VersionInfoData& older : versions_.published()) {
    if (older.name == version.name && older.number < version.number) {
      published.replaced_in_use = user_of(older.id) != nullptr ? older.number : 0;
    }
  }
  return published;
}

Result<wire::EmptyData> MetaService::remove(const wire::RemoveRequestData& request) {
  if (!request.force && Clock::now() < users_known_from_) {
    return fail(Errc::unavailable, "it has yet to hear which versions are in use");
  }
  std::vector<Id> present;
  for (const Id& id : request.versions) {
    const wire::VersionInfoData* version = versions_.find(id);
    if (version == nullptr) {
      continue;
    }
    if (const User* user = user_of(id); user != nullptr && !request.force) {
      return fail(Errc::conflict,
                  "{} is in use on {}.\nUnmount it there, wait until it has been left alone for "
                  "{}, or add --force.",
                  label_of(*version), user->report.host, format_duration(meta_rpc::kUseTime));
    }
    present.push_back(id);
  }
  TRY(versions_.drop(present));
  announce_change();
  return wire::EmptyData();
}

Result<wire::OrdersData> MetaService::hear(const wire::HeartbeatData& heartbeat) {
  if (!heartbeat.cluster.empty() && heartbeat.cluster != cluster_) {
    return fail(Errc::conflict,
                "it belongs to another cluster.\n"
                "Give it that cluster's file, or give this cluster a store with an empty --dir.");
  }
  if (heartbeat.cluster.empty()) {
    // A store gets no blobs until it has recorded which cluster they belong to.
    return wire::OrdersData{.cluster = cluster_};
  }
  TRY(Address::parse(heartbeat.address));
  TRY(check_mark(heartbeat));
  if (TRY(stores_.hear(heartbeat))) {
    on_stores_changed();
  }
  TRY(blobs_.forget(heartbeat.store, heartbeat.deleted));
  auto tasks = TRY(copies_.hear(heartbeat.store, heartbeat.reports));
  return wire::OrdersData{.cluster = cluster_,
                          .doomed = TRY(blobs_.doomed(heartbeat.store)),
                          .mark = TRY(last_mark(*database_)),
                          .tasks = std::move(tasks),
                          .visit = stores_.visit_of(heartbeat.store)};
}

Result<void> MetaService::check_mark(const wire::HeartbeatData& heartbeat) {
  if (TRY(knows_mark(*database_, heartbeat.mark))) {
    return {};
  }
  log::warning(
      "the store at {} has met a later state of this database; blobs that are unknown here stay",
      heartbeat.address);
  TRY(versions_.abandon_inherited_uploads());
  // With a new mark the store can show the same to another copy of this database.
  Batch batch;
  add_mark(batch);
  return database_->write(batch, Durability::synced);
}

Result<wire::RetirementData> MetaService::retire(const wire::RetireRequestData& request) {
  if (!stores_.is_settled()) {
    return fail(Errc::unavailable, "it has yet to hear from its stores");
  }
  if (!request.only_ask && TRY(stores_.set_leaving(request.store, request.leaving))) {
    on_stores_changed();
  }
  wire::RetirementData state = TRY(copies_.retirement(request.store, stores_changed_));
  if (state.remaining_bytes == 0) {
    // The store may be wiped now, so where its copies have gone must be durable.
    TRY(database_->sync());
  }
  return state;
}

void MetaService::on_stores_changed() {
  stores_changed_ = Clock::now();
  copies_.on_stores_changed();
  announce_change();
}

const MetaService::User* MetaService::user_of(const Id& version) const {
  for (const auto& [client, user] : users_) {
    if (std::ranges::count(user.report.versions, version) > 0) {
      return &user;
    }
  }
  return nullptr;
}

void MetaService::answer_watchers(Deadline due_by) {
  if (watchers_.empty() || watchers_.front().answer_by > due_by) {
    return;
  }
  const Result<wire::CatalogData> current = catalog();
  for (; !watchers_.empty() && watchers_.front().answer_by <= due_by; watchers_.pop_front()) {
    watchers_.front().exchange->reply(current);
  }
}

void MetaService::announce_change() {
  revision_ = Id::random();
  answer_watchers(Deadline::max());
}

void MetaService::tend_directory() {
  if (const auto locked = check_still_locked(lock_, cluster_file_.path.parent_path()); !locked) {
    failure_ = locked.error();
    return;
  }
  // It waits one turn, so as not to write into a directory that is being deleted.
  std::error_code unknown;
  const bool missing = !std::filesystem::exists(cluster_file_.path, unknown);
  if (std::exchange(cluster_file_was_missing_, missing) && missing && cluster_file_.write()) {
    log::warning("{} was missing, and has been written again", quote(cluster_file_.path.native()));
  }
}

void MetaService::tick() {
  tend_directory();
  const Deadline now = Clock::now();
  std::erase_if(users_, [&](const auto& each) { return each.second.believed_until <= now; });
  if (stores_.mark_silent_down()) {
    on_stores_changed();
  } else if (stores_.take_shrinkage()) {
    announce_change();
  }
  for (const auto& done :
       {versions_.drop_lapsed_uploads(stores_.has_heard_all()), copies_.tick()}) {
    if (!done) {
      log::error("{}", done.error().message);
    }
  }
  backups_.drop_idle();
  answer_watchers(now);
  tick_.start(kTick, [this] { tick(); });
}

}  // namespace stokefs
