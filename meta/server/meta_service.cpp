#include "meta/server/meta_service.h"

#include <algorithm>

#include "core/ageing.h"
#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/database/history.h"
#include "meta/protocol/dataset_name.h"
#include "transport/common/resolver.h"

namespace stokefs {
namespace {

constexpr Duration kPauseBetweenSlices = 1ms;

// Cluster files that do not say go by the address in them, so this must too.
Result<bool> serves_other_hosts(const ListenOptions& network) {
  const Address bound = TRY(resolve_local(network.listen)).numeric();
  return !bound.is_loopback() || !TRY(advertised_address(network, bound)).is_loopback();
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
  if (options.encrypts) {
    cluster.encrypts = *options.encrypts;
    cluster.refuses_to_encrypt = !*options.encrypts;
  }
  const bool encrypts =
      cluster.encrypts || (!cluster.refuses_to_encrypt && TRY(serves_other_hosts(options.network)));
  std::unique_ptr<MetaService> service(new MetaService(transport, options, std::move(lock),
                                                       std::move(database), cluster.id,
                                                       {.key = *key, .encrypts = encrypts}));
  TRY(service->blobs_.load());
  TRY(service->stores_.load());
  TRY(service->versions_.load());
  TRY(service->volumes_.load());
  TRY(service->grants_.load());
  TRY(service->scratch_.load());
  service->retention_.start();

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
                         std::unique_ptr<Database> database, const Id& cluster,
                         const Credential& credential)
    : lock_(std::move(lock)),
      hold_(hold_against_ageing(options.directory)),
      database_(std::move(database)),
      cluster_(cluster),
      cluster_file_{.credential = credential,
                    .path = absolute_path(options.directory) / kClusterFileName},
      blobs_(*database_),
      stores_(*database_, blobs_, options.repair_after),
      versions_(*database_, blobs_, options.lease),
      volumes_(*database_, blobs_),
      grants_(*database_, volumes_),
      authorizer_(*database_, grants_, blobs_, versions_, volumes_),
      jobs_(*database_, versions_, [this] { announce_change(); }),
      copies_(transport.loop(), blobs_, stores_, versions_, volumes_, options.repair_bytes_per_s),
      receipts_(*database_, blobs_, stores_),
      retention_(blobs_, stores_, versions_),
      backups_(*database_, cluster),
      syncer_(transport.loop(), *database_),
      scratch_(transport.loop(), {*database_, blobs_, stores_, volumes_, copies_, syncer_, grants_},
               options.replicas, options.mount_lease),
      default_replicas_(options.replicas),
      server_(transport.loop(), credential),
      tick_(transport.loop()),
      next_slice_(transport.loop()) {
  serve_readers();
  serve_stages();
  serve_sharing();
  serve_retention();
  serve_stores();
  serve_tenants();
  scratch_.serve(server_);
  server_.answer(meta_rpc::kRetire, [this](const auto& request) { return retire(request); });
  server_.answer(meta_rpc::kBackup, [this](const auto& request) { return backups_.page(request); });
}

void MetaService::on_stores_changed() {
  stores_changed_ = Clock::now();
  copies_.on_stores_changed();
  announce_change();
}

void MetaService::answer_watchers(Deadline due_by) {
  if (watchers_.empty() || watchers_.front().answer_by > due_by) {
    return;
  }
  const Result<wire::CatalogData> current = catalog();
  for (; !watchers_.empty() && watchers_.front().answer_by <= due_by; watchers_.pop_front()) {
    Exchange& exchange = *watchers_.front().exchange;
    exchange.peer().grant.empty() ? exchange.reply(current)
                                  : exchange.reply(authorizer_.shown(*current, exchange.peer()));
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

void MetaService::await_disk(const Error& cause) {
  if (!std::exchange(awaits_disk_, true)) {
    log::error("{}; changes wait until its disk takes writes again", cause.message);
  }
  last_tick_ = cause;
  wants_restart_ = !failure_ && database_->has_room_to_reopen() && cluster_file_.write();
}

void MetaService::do_periodic_work() {
  const Result<bool> has_expired = retention_.tick();
  if (stores_.take_shrinkage() || (has_expired && *has_expired)) {
    announce_change();
  }
  last_tick_ = {};
  for (const auto& done : {has_expired ? Result<void>() : has_expired.error(), copies_.tick(),
                           scratch_.tick(), jobs_.tick()}) {
    if (!done) {
      last_tick_ = done;
      log::error("{}", done.error().message);
    }
  }
}

void MetaService::catch_up() {
  Result<bool> has_more = versions_.catch_up();
  if (has_more && !*has_more) {
    has_more = retention_.catch_up();
  }
  if (!has_more) {
    log::error("{}", has_more.error().message);
  } else if (*has_more) {
    next_slice_.start(kPauseBetweenSlices, [this] { catch_up(); });
  }
}

void MetaService::tick() {
  tend_directory();
  if (stores_.mark_silent_down()) {
    on_stores_changed();
  }
  if (const Result<void> writable = database_->check_writable()) {
    do_periodic_work();
    catch_up();
  } else {
    await_disk(writable.error());
  }
  backups_.drop_idle();
  cohorts_.forget_silent(Clock::now());
  answer_watchers(Clock::now());
  tick_.start(meta_rpc::kTick, [this] { tick(); });
}

}  // namespace stokefs
