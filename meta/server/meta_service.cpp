#include "meta/server/meta_service.h"

#include "core/ageing.h"
#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/server/requests.h"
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
  TRY(service->state_.load());

  const Address bound =
      TRY(service->server_.listen(transport, options.network.listen, cluster.last_port));
  cluster.last_port = bound.port;
  TRY(service->database_->put(key_of(Table::cluster), encode(cluster), Durability::synced));

  service->cluster_file_.meta = TRY(advertised_address(options.network, bound));
  TRY(service->cluster_file_.write());
  service->state_.on_stores_changed();
  service->tick();
  return service;
}

MetaService::MetaService(Transport& transport, const MetaOptions& options, Fd lock,
                         std::unique_ptr<Database> database, const Id& cluster,
                         const Credential& credential)
    : lock_(std::move(lock)),
      hold_(hold_against_ageing(options.directory)),
      database_(std::move(database)),
      cluster_file_{.credential = credential,
                    .path = absolute_path(options.directory) / kClusterFileName},
      state_(transport.loop(), options, *database_, cluster, credential.key),
      server_(transport.loop(), credential),
      tick_(transport.loop()),
      next_slice_(transport.loop()) {
  serve_datasets(server_, state_);
  serve_stages(server_, state_);
  serve_stores(server_, state_);
  serve_loads(server_, state_);
  serve_tenants(server_, state_);
  state_.volume_service.serve(server_);
  server_.answer(meta_rpc::kBackup,
                 [this](const auto& request) { return state_.backups.page(request); });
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
  const Result<bool> has_expired = state_.retention.tick();
  if (state_.stores.take_shrinkage() || (has_expired && *has_expired)) {
    state_.catalog.announce_change();
  }
  last_tick_ = {};
  for (const auto& done : {has_expired ? Result<void>() : has_expired.error(), state_.copies.tick(),
                           state_.volume_service.tick(), state_.jobs.tick(), state_.loads.tick()}) {
    if (!done) {
      last_tick_ = done;
      log::error("{}", done.error().message);
    }
  }
}

void MetaService::catch_up() {
  Result<bool> has_more = state_.versions.catch_up();
  if (has_more && !*has_more) {
    has_more = state_.retention.catch_up();
  }
  if (!has_more) {
    log::error("{}", has_more.error().message);
  } else if (*has_more) {
    next_slice_.start(kPauseBetweenSlices, [this] { catch_up(); });
  }
}

void MetaService::tick() {
  tend_directory();
  if (state_.stores.mark_silent_down()) {
    state_.on_stores_changed();
  }
  if (const Result<void> writable = database_->check_writable()) {
    do_periodic_work();
    catch_up();
  } else {
    await_disk(writable.error());
  }
  state_.backups.drop_idle();
  state_.cohorts.forget_silent(Clock::now());
  state_.swarms.tick();
  state_.catalog.tick();
  tick_.start(meta_rpc::kTick, [this] { tick(); });
}

}  // namespace stokefs
