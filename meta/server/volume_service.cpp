#include "meta/server/volume_service.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/database/history.h"
#include "meta/server/requests.h"
#include "meta/volume/changes.h"
#include "meta/volume/locks.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kContendedFor = 20ms;
constexpr Duration kTidyDelay = 5ms;
constexpr Duration kClosePause = 2ms;
constexpr Duration kTimeToConfirmClose = 5s;  // The mount may be dead.
constexpr Duration kDrainerMissedAfter = 3s;
constexpr Duration kMarkInterval = 10s;
constexpr uint64_t kMaxInlineBytesPerVolume = 1 * kGiB;

bool has_two_hosts(const Standings& stores) {
  std::vector<Id> seen;
  for (const auto& [id, store] : stores) {
    if (store.is_expected && store.stays() && (seen.empty() || closeness(stores, id, seen) < 2)) {
      seen.push_back(id);
    }
  }
  return seen.size() > 1;
}

}  // namespace

Service::Service(EventLoop& loop, const Parts& parts, uint8_t least_replicas, Duration mount_lease)
    : parts_(parts),
      least_replicas_(least_replicas),
      sessions_(parts.database, parts.blobs, parts.volumes, mount_lease),
      retry_(loop),
      tidy_(loop) {}

template <class Request, class Response, class Answer>
void Service::answer_durably(RpcServer& server, Method<Request, Response> method, Answer answer) {
  server.handle(method,
                [this, answer](const Request& request, const Buffer&, const auto& exchange) {
                  const auto rights = parts_.grants.rights_of(exchange->peer().grant);
                  reply_when_durable(parts_.syncer, exchange,
                                     rights ? (this->*answer)(request, **rights) : rights.error());
                });
}

void Service::serve(RpcServer& server) {
  guard(server);
  server.handle(kListVolumes, [this](const auto& request, const Buffer&, const auto& exchange) {
    exchange->reply(list(request, exchange->peer()));
  });
  answer_durably(server, kCreateVolume, &Service::create);
  answer_durably(server, kRemoveVolume, &Service::remove);
  answer_durably(server, kJoin, &Service::join);
  server.handle(kCall, [this](const CallData& call, const Buffer&, const auto& exchange) {
    take_call(call, exchange, Clock::now());
  });
  server.handle(kListen, [this](const ListenerData& request, const Buffer&, const auto& exchange) {
    listeners_.listen(request, exchange);
  });
  server.handle(kAnnounce,
                [this](const ListenerData& request, const Buffer&, const auto& exchange) {
                  const auto volume = parts_.volumes.find(request.volume);
                  listeners_.announce(request, volume && (*volume)->was_loaded, exchange);
                });
}

void Service::take_call(const CallData& call, const std::shared_ptr<Exchange>& exchange,
                        Deadline arrived) {
  Sequel sequel{.arrived = arrived};
  Result<OutcomeData> outcome = carry_out(call, exchange, sequel);
  exchange->set_urgency(sequel.urgency);
  if (sequel.put_off_until != Deadline()) {
    put_off_.emplace_back([this, call, exchange, arrived] { take_call(call, exchange, arrived); });
    if (!retry_.running()) {
      retry_.start(sequel.put_off_until - Clock::now(), [this] {
        for (const Action& again : std::exchange(put_off_, {})) {
          again();
        }
      });
    }
  } else if (sequel.must_be_durable) {
    reply_when_durable(parts_.syncer, exchange, std::move(outcome));
  } else {
    exchange->reply(outcome);
  }
}

VolumeStateData Service::state_of(const LiveVolume& volume) const {
  const VolumeData& record = volume.record;
  VolumeStateData state{.has_waiters = volume.coordinator.has_waiters(record)};
  if (record.changes > 0 || record.is_restoring || state.has_waiters) {
    state.drain_error = volume.coordinator.error();
  }
  for (const Member* member : sessions_.members_of(record.id)) {
    if (member->record.role == Role::mount && member->is_live()) {
      state.mounts.push_back(member->record.host);
    } else if (member->record.role == Role::drainer && member->silence < kDrainerMissedAfter) {
      state.drainer_host = member->record.host;
      state.drainer_pid = member->record.pid;
    }
  }
  const Transaction view = parts_.volumes.txn(volume);
  for (const auto& [number, file] : volume.unclosed) {
    if (!volume.orphans.contains(number) && !is_closing(file)) {
      const auto inode = view.inode(number);
      state.unclosed_files += inode && inode->version == file.version ? 0 : 1;
    }
  }
  return state;
}

Result<VolumesData> Service::list(const VolumeRequestData& request, const Peer& peer) {
  const Rights& rights = *TRY(parts_.grants.rights_of(peer.grant));
  std::map<std::string_view, const LiveVolume*> by_name;
  for (const auto& [id, volume] : parts_.volumes.all()) {
    if (request.name.empty() ? rights.may_read(volume.record.name)
                             : request.name == volume.record.name) {
      by_name[volume.record.name] = &volume;
    }
  }
  VolumesData listed;
  for (const auto& [name, volume] : by_name) {
    listed.volumes.push_back(volume->record);
    DrainCoordinator& coordinator = TRY(parts_.volumes.find(volume->record.id))->coordinator;
    const bool waits =
        !request.waiter.empty() && request.id == volume->record.id && rights.may_write(name);
    const Waiting waiting = waits ? coordinator.wait(request, volume->record) : Waiting::pending;
    VolumeStateData& state = listed.states.emplace_back(state_of(*volume));
    state.is_read_only = !rights.may_write(name);
    state.has_unagreed_target = !may_trust_target(volume->record, rights.owner);
    state.waiting = waiting;
    if (waiting == Waiting::refused) {
      state.drain_error = coordinator.error();
    }
  }
  return listed;
}

void Service::describe(Metrics& metrics) const {
  for (const auto& [id, volume] : parts_.volumes.all()) {
    const VolumeData& record = volume.record;
    const Metrics::Labels labels{{"volume", record.name}};
    metrics.gauge("volume_used_bytes", "What the volume's files hold", record.used_bytes, labels);
    if (!record.target.empty()) {
      const VolumeStateData state = state_of(volume);
      metrics.gauge("volume_undrained_bytes", "What has been closed and is not yet at the target",
                    record.undrained_bytes, labels);
      metrics.gauge("volume_has_drainer", "Whether a drainer runs", !state.drainer_host.empty(),
                    labels);
      metrics.gauge("volume_drain_failing", "Whether the last round of draining failed",
                    !state.drain_error.empty(), labels);
    }
  }
}

Result<VolumeData> Service::create(const CreateRequestData& asked, const Rights& rights) {
  CreateRequestData request = asked;
  if (!request.volume) {
    return fail(Errc::invalid, "the request has no volume");
  }
  VolumeData& wanted = *request.volume;
  wanted.owner = rights.owner;
  const Standings stores = parts_.stores.standings();
  const uint8_t usual = std::max<uint8_t>(least_replicas_, has_two_hosts(stores) ? 2 : 1);
  if (parts_.volumes.named(wanted.name) == nullptr) {
    const uint8_t replicas = wanted.replicas == 0 ? usual : wanted.replicas;
    const auto expected = std::ranges::count_if(
        stores, [](const auto& each) { return each.second.is_expected && each.second.stays(); });
    if (expected < replicas) {
      return parts_.stores.no_room(replicas, "");
    }
    TRY(parts_.owners.check_may_make_volume(rights));
    parts_.grants.touch();
  }
  const uint64_t ceiling = TRY(limit_quota(request, rights));
  VolumeData volume = TRY(parts_.volumes.create(std::move(request), usual));
  TRY(set_ceiling(volume.name, ceiling, false));
  return volume;
}

Result<Nothing> Service::remove(const VolumeRequestData& request, const Rights& rights) {
  const auto volume = parts_.volumes.find(request.id);
  if (!volume) {
    return Nothing();
  }
  const VolumeData& record = (*volume)->record;
  const VolumeStateData state = state_of(**volume);
  if (!request.force && record.undrained_files > 0) {
    return fail(
        Errc::conflict,
        "it has undrained data: {}, {}.\nRun: stokefs drain {} --wait. Or add --force to lose it.",
        count_of(record.undrained_files, "file"), format_size(record.undrained_bytes), record.name);
  }
  if (!request.force && !state.mounts.empty()) {
    return fail(Errc::conflict, "it is mounted on {}{}.\nUnmount it, or add --force.",
                state.mounts.front(),
                state.mounts.size() > 1
                    ? fmt::format(", and has {}", count_of(state.mounts.size() - 1, "other mount"))
                    : "");
  }
  if (!request.force && is_temporary(record.name) && !sessions_.members_of(request.id).empty()) {
    return fail(Errc::conflict, "a mount that has it may come back.\nAdd --force.");
  }
  if (!request.force && state.unclosed_files > 0) {
    return fail(Errc::conflict,
                "it has undrained data: {} that a failure kept from being closed.\n"
                "Mount it and copy out what you need, then add --force.",
                count_of(state.unclosed_files, "file"));
  }
  const auto members = sessions_.members_of(request.id);
  TRY(set_ceiling(record.name, rights.are_unlimited() ? 0 : TRY(ceiling_of(record.name)), true));
  TRY(parts_.volumes.remove(request.id));
  for (const Member* member : members) {
    TRY(sessions_.end(member->record.id));
  }
  tidy_soon(0s);
  return Nothing();
}

Result<VolumeData> Service::join(const SessionData& session, const Rights& /*rights*/) {
  const LiveVolume& volume = *TRY(parts_.volumes.find(session.volume));
  if (volume.record.is_restoring && session.role != Role::drainer) {
    return fail(Errc::unavailable, "the volume is being restored");
  }
  TRY(sessions_.join(session));
  Transaction view = parts_.volumes.txn(volume);
  view.session = session.id;
  VolumeData reply = volume.record;
  reply.kept_locks = TRY(locked_among(view, session.locked));
  return reply;
}

Result<OutcomeData> Service::carry_out(const CallData& call,
                                       const std::shared_ptr<Exchange>& exchange, Sequel& sequel) {
  if (call.operation == kLeave.code) {
    sequel.must_be_durable = true;
    TRY(sessions_.end(call.session));
    tidy_soon(0s);
    return OutcomeData{.body = encode(Nothing())};
  }
  Member& member = *TRY(sessions_.find(call));
  LiveVolume& volume = *TRY(parts_.volumes.find(member.record.volume));
  const Handler* handler = handler_of(call.operation);
  if (handler == nullptr || (handler->is_for_drainers && member.record.role != Role::drainer)) {
    return fail(Errc::unsupported, "it has no operation {} for this client", call.operation);
  }
  member.hear(call);
  if (call.operation == kRenew.code) {
    member.last_renewal = exchange;
    exchange->keep_connection();
  } else if (volume.record.is_restoring && member.record.role != Role::drainer) {
    return fail(Errc::unavailable, "the volume is being restored");
  }
  Member::Slot once;
  Member::Slot& slot =
      handler->effect == Effect::change ? *TRY(sessions_.slot(member, call.slot)) : once;
  if (call.serial < slot.serial || call.serial == 0) {
    return fail(Errc::invalid, "the call is out of date");
  }
  const Rights& rights = *TRY(parts_.grants.rights_of(member.record.grant));
  const uint64_t writes_before = parts_.database.writes();
  const uint64_t inodes_before = volume.record.inodes;
  const bool is_repeated = call.serial == slot.serial;
  if (!is_repeated) {
    Result<std::string> body = run(*handler, call, member, volume, sequel);
    if (!body && (body.error().code == Errc::unavailable ||
                  may_find_room(call, volume, rights, body.error().code))) {
      return Error{Errc::unavailable, body.error().message};
    }
    slot = {call.serial, std::move(body)};
  } else if (slot.outcome && (call.operation == kMake.code || call.operation == kOpen.code)) {
    // The service that carried it out may have stopped since.
    member.hold(TRY(decode<InodeData>(*slot.outcome)).number, call.serial);
  }
  if (call.syncs == Syncing::not_a_new_file && volume.record.inodes > inodes_before) {
    owes_sync_ = true;
  } else {
    sequel.must_be_durable = call.syncs == Syncing::everything || is_repeated ||
                             parts_.database.writes() != writes_before;
  }
  if (!volume.orphans.empty() || volume.may_free_blobs()) {
    tidy_soon(kTidyDelay);
  }

  const VolumeData& record = volume.record;
  const bool may_have_changed = call.operation == kAllocate.code ||
                                (call.operation == kCommit.code && rights.record.space_bytes > 0);
  const Room room = pool_room(record, rights, may_have_changed);
  const uint64_t quota_room =
      record.quota_bytes == 0 ? kMaxSize : minus_or_zero(record.quota_bytes, record.used_bytes);
  const bool is_disk_full =
      !parts_.database.check_writable() && !parts_.database.has_room_to_reopen();
  return OutcomeData{.serial = call.serial,
                     .body = TRY(Result(slot.outcome)),
                     .room_bytes = is_disk_full ? 0 : std::min(room.bytes, quota_room),
                     .may_inline = room.bytes > 0 && room.is_in_database &&
                                   record.inline_bytes < kMaxInlineBytesPerVolume,
                     .leased = std::move(sequel.leased),
                     .changed_before = std::move(sequel.changed_before)};
}

Result<std::string> Service::run(const Handler& handler, const CallData& call, Member& member,
                                 LiveVolume& volume, Sequel& sequel) {
  if (call.operation == kAllocate.code) {
    if (!marked_) {
      TRY(make_mark());
    }
    has_unmarked_blobs_ = true;
  }
  if (call.operation != kRenew.code &&
      std::exchange(last_grant_, member.record.grant) != member.record.grant) {
    contended_until_ = Clock::now() + kContendedFor;
  }
  Transaction txn = parts_.volumes.txn(volume);
  txn.session = call.session;
  txn.now = call.time;
  const Rights& rights = *TRY(parts_.grants.rights_of(member.record.grant));
  Context context{call,
                  member,
                  volume,
                  txn,
                  parts_.database,
                  parts_.blobs,
                  parts_.copies,
                  sessions_,
                  parts_.owners,
                  rights,
                  Clock::now() < contended_until_};
  std::string body = TRY(handler.run(context));
  sequel.urgency = context.urgency;
  const Deadline now = Clock::now();
  // Else the drain would never have the file as it was at that close.
  if (txn.overtakes_close && now < sequel.arrived + kTimeToConfirmClose) {
    sequel.put_off_until = now + kClosePause;
    return fail(Errc::unavailable, "another client is closing the file");
  }
  if (!txn.is_empty()) {
    if (const Deadline free = leases_.claim(txn, now); now < free) {
      sequel.put_off_until = free;
      return fail(Errc::unavailable, "another client has a lease on the directory");
    }
    if (volume.coordinator.keeps_moment_before(call, txn, context.present())) {
      return run(handler, call, member, volume, sequel);
    }
    if (txn.activity.writes) {
      volume.mappings.before_write(call.session, txn.activity.file, parts_.database, volume.record);
    }
    Batch outcome;
    if (handler.effect == Effect::change) {
      outcome.put(key_of(Table::outcome, call.session, call.slot),
                  encode(OutcomeData{.serial = call.serial, .body = body}));
    }
    for (const BlobRecord& adopted : TRY(parts_.volumes.apply(txn, std::move(outcome)))) {
      parts_.copies.on_adoption(adopted);
    }
    volume.coordinator.note(call, txn);
  }
  if (call.wants_leases) {
    sequel.leased = leases_.grant(txn, now);
    for (const InodeData& directory : sequel.leased) {
      sequel.changed_before.push_back(txn.changed_before.at(directory.number));
    }
  }
  return body;
}

// Space that has just been given up must not be missed.
bool Service::may_find_room(const CallData& call, LiveVolume& volume, const Rights& rights,
                            Errc code) const {
  const auto may_free = [&] {
    return volume.has_fleeting_orphans() ||
           (!volume.orphans.empty() && sessions_.expects_open_files());
  };
  if (code == Errc::no_space && call.operation == kAllocate.code) {
    volume.coordinator.drop_kept_moment();
    const Result<bool> has_evicted = parts_.loads.evict(kEvictedAtOnceBytes);
    return (has_evicted && *has_evicted) || may_free() || parts_.volumes.is_purging() ||
           std::ranges::any_of(parts_.volumes.all(), [](const auto& each) {
             const LiveVolume& other = each.second;
             return other.has_fleeting_orphans() || other.may_free_blobs();
           });
  }
  if (code == Errc::over_quota && rights.record.space_bytes > 0 &&
      (call.operation == kAllocate.code ||
       parts_.owners.granted_room(rights).bytes < kMaxInlineBytes)) {
    volume.coordinator.drop_kept_moment();
    const Result<bool> has_evicted = parts_.loads.evict(kEvictedAtOnceBytes, rights.owner);
    return (has_evicted && *has_evicted) || may_free() || volume.may_free_blobs() ||
           parts_.volumes.is_purging();
  }
  return code == Errc::over_quota && may_free();
}

// So that the stores can tell an earlier copy of the database that it is old.
Result<void> Service::make_mark() {
  Batch batch;
  add_mark(batch);
  TRY(parts_.database.write(batch, Durability::synced));
  marked_ = Clock::now();
  has_unmarked_blobs_ = false;
  return {};
}

void Service::tidy_soon(Duration delay) {
  if (tidy_.running()) {
    return;
  }
  tidy_.start(delay, [this] {
    if (parts_.database.is_backlogged()) {
      tidy_soon(1ms);
      return;
    }
    const auto has_more = parts_.volumes.tidy(std::bind_front(&SessionTable::is_held, &sessions_));
    if (!has_more) {
      log::error("cannot free a volume's space: {}", has_more.error().message);
    } else if (*has_more) {
      tidy_soon(1ms);
    }
  });
}

// For those whose last mount has died.
Result<void> Service::remove_unused_temporaries() {
  std::map<Id, Deadline> found;
  for (const auto& [id, volume] : parts_.volumes.all()) {
    if (is_temporary(volume.record.name)) {
      const bool is_unused = temporaries_.contains(id) &&
                             std::ranges::none_of(sessions_.members_of(id), &Member::is_live);
      found[id] = is_unused ? temporaries_[id] : Clock::now();
    }
  }
  temporaries_ = std::move(found);
  for (const auto& [id, used] : temporaries_) {
    if (Clock::now() - used > kTemporaryVolumeTime) {
      TRY(remove({.id = id, .force = true}, Rights()));
    }
  }
  return {};
}

Result<void> Service::tick() {
  listeners_.tick();
  TRY(remove_unused_temporaries());
  if (std::exchange(owes_sync_, false)) {
    parts_.syncer.when_durable([](const auto&) {});
  }
  if (has_unmarked_blobs_ && Clock::now() - marked_.value_or(Deadline()) > kMarkInterval) {
    TRY(make_mark());
  }
  pool_room_.clear();
  leases_.forget_ended(Clock::now());
  tidy_soon(0s);
  return sessions_.tick(parts_.stores.has_heard_all());
}

}  // namespace stokefs::scratch
