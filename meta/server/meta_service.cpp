#include "meta/server/meta_service.h"

#include "core/log.h"
#include "core/text.h"
#include "meta/server/requests.h"

namespace stokefs {
namespace {

constexpr Duration kPauseBetweenSlices = 1ms;

Result<void> check_may_serve_alone(const MetaDirectory& directory, const MetaOptions& options) {
  Replica replica(directory.database());
  const std::optional<LogPosition> position = TRY(replica.position());
  if (!position) {
    return {};
  }
  if (!options.leaves_etcd) {
    return fail(Errc::conflict,
                "the database in {} follows a log in etcd, which may be ahead of it.\n"
                "Add --etcd. To go on with this service alone, add --leave-etcd as well.",
                quote(options.directory.native()));
  }
  log::info("leaving etcd, with its log up to entry {}", position->number);
  return replica.forget_log();
}

}  // namespace

Result<std::unique_ptr<MetaService>> MetaService::start(Transport& transport,
                                                        const MetaOptions& options) {
  return start(transport, options, TRY(MetaDirectory::open(options)));
}

Result<std::unique_ptr<MetaService>> MetaService::start(Transport& transport,
                                                        const MetaOptions& options,
                                                        std::shared_ptr<MetaDirectory> directory,
                                                        const Leadership& leadership) {
  if (!leadership.gate) {
    TRY(check_may_serve_alone(*directory, options));
  }
  wire::ClusterRecordData cluster = TRY(directory->cluster());
  std::unique_ptr<MetaService> service(
      new MetaService(transport, options, std::move(directory), cluster.id, leadership));
  TRY(service->state_.load());

  const Address bound =
      TRY(service->server_.listen(transport, options.network.listen, cluster.last_port));
  cluster.last_port = bound.port;
  TRY(service->state_.database.put(key_of(Table::cluster), encode(cluster), Durability::synced));

  TRY(service->directory_->set_address(TRY(advertised_address(options.network, bound))));
  service->state_.on_stores_changed();
  service->tick();
  return service;
}

MetaService::MetaService(Transport& transport, const MetaOptions& options,
                         std::shared_ptr<MetaDirectory> directory, const Id& cluster,
                         const Leadership& leadership)
    : directory_(std::move(directory)),
      state_(transport.loop(), options, directory_->database(), cluster,
             cluster_file().credential.key, leadership.term),
      server_(transport.loop(), cluster_file().credential),
      tick_(transport.loop()),
      next_slice_(transport.loop()) {
  server_.share_fairly();
  server_.gate_replies(leadership.gate);
  serve_datasets(server_, state_);
  serve_stages(server_, state_);
  serve_stores(server_, state_);
  serve_loads(server_, state_);
  serve_tenants(server_, state_);
  state_.volume_service.serve(server_);
  server_.answer(meta_rpc::kBackup,
                 [this](const auto& request) { return state_.backups.page(request); });
  server_.answer(meta_rpc::kDescribeService, [this](const auto&) {
    return wire::ServiceStateData{.is_leader = true, .services = state_.catalog.services()};
  });
}

void MetaService::await_disk(const Error& cause) {
  if (!std::exchange(awaits_disk_, true)) {
    log::error("{}; changes wait until its disk takes writes again", cause.message);
  }
  last_tick_ = cause;
  wants_restart_ = !failure_ && directory_->may_reopen();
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
  if (state_.database.is_backlogged()) {
    next_slice_.start(kPauseBetweenSlices, [this] { catch_up(); });
    return;
  }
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
  if (const Result<void> tended = directory_->tend(); !tended) {
    failure_ = tended.error();
  }
  if (state_.stores.mark_silent_down()) {
    state_.on_stores_changed();
  }
  if (const Result<void> writable = state_.database.check_writable()) {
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
