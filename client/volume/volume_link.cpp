#include "client/volume/volume_link.h"

#include <unistd.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::scratch {
namespace {

// After so long a silence the session may have ended. A change that is sent in such a session
// must fail, since it may have been carried out, so changes then wait for a renewal.
constexpr Duration kLongestTrust = 3 * kRenewalInterval;
constexpr Duration kLeavingPatience = 1s;
constexpr Duration kLeastStop = 2s;

Error lapsed() {
  return fail(Errc::lapsed, "the lease on the volume has lapsed");
}

}  // namespace

Result<ListedVolume> only_volume(VolumesData listed, std::string_view name) {
  if (listed.volumes.empty() || listed.states.empty()) {
    return fail(Errc::not_found, "there is no volume {}.\nSee: stokefs scratch ls", quote(name));
  }
  return ListedVolume{std::move(listed.volumes.front()), std::move(listed.states.front())};
}

Result<ListedVolume> find_volume(Clients& clients, const std::string& name, Duration patience) {
  TRY(check_dataset_name(name, "volume"));
  return only_volume(TRY(clients.meta().ask(kListVolumes, {.name = name}, patience)), name);
}

VolumeLink::VolumeLink(Clients& clients, VolumeData volume, Role role, Duration timeout,
                       const Id& previous)
    : source(source_of(clients.stores())),
      clients_(clients),
      volume_(std::move(volume)),
      timeout_(timeout),
      identity_{.id = Id::random(),
                .volume = volume_.id,
                .role = role,
                .host = host_name(),
                .pid = static_cast<uint32_t>(getpid()),
                .previous = previous},
      tick_(clients.loop()) {
  for (uint16_t slot = 0; slot < kSlots; ++slot) {
    free_slots_.insert(slot);
  }
  tick_.start(kRenewalInterval, [this] { tick(); });
}

void VolumeLink::join(Callback<void> done) {
  if (is_joined_) {
    done({});
    return;
  }
  joiners_.push_back(std::move(done));
  if (joiners_.size() == 1) {
    send_join();
  }
}

void VolumeLink::send_join() {
  if (is_leaving_) {
    return;  // Nothing would end that session.
  }
  hooks.on_new_session(identity_.id);
  identity_.locked = identity_.term > 0 ? hooks.locked() : std::vector<uint64_t>();
  clients_.meta().call(kJoin, identity_, Clock::now() + timeout_,
                       lifetime_.guard([this](const auto& reply) { take_join(reply); }));
}

void VolumeLink::take_join(const Result<Reply<VolumeData>>& reply) {
  const bool has_lapsed = !reply && reply.error().code == Errc::lapsed;
  // The first answer was lost for longer than the lease. Nothing rests on that session yet.
  if (has_lapsed && identity_.term == 0) {
    identity_.previous = std::exchange(identity_.id, Id::random());
    send_join();
    return;
  }
  const auto joiners = std::exchange(joiners_, {});
  if (reply) {
    volume_ = reply->body;
    is_joined_ = true;
    heard_ = Clock::now();
    if (identity_.term > 0) {
      take_kept_locks(reply->body.kept_locks);
    }
    renew();
    send_waiting();
  } else if (has_lapsed) {
    take_lapse(true);
  } else {
    if (identity_.term == 0) {
      identity_.previous = std::exchange(identity_.id, Id::random());
    }
    // The session may still have its locks, so an unlock must outlast an outage.
    const bool may_pass = identity_.term > 0 && (reply.error().code == Errc::timed_out ||
                                                 reply.error().code == Errc::unavailable);
    fail_waiting(
        [&](const Pending& each) { return !may_pass || each.call.operation != kLock.code; },
        reply.error());
  }
  for (const Callback<void>& done : joiners) {
    done(reply ? Result<void>() : reply.error());
  }
}

void VolumeLink::take_kept_locks(std::span<const uint64_t> kept) {
  std::set<uint64_t> lost(identity_.locked.begin(), identity_.locked.end());
  for (const uint64_t inode : kept) {
    lost.erase(inode);
  }
  if (hooks.on_rejoin(lost)) {
    take_lapse(false);  // The next join drops them.
  } else {
    fail_waiting([this](const Pending& each) { return is_fenced(each); }, lapsed());
  }
}

void VolumeLink::leave() {
  is_leaving_ = true;
  tick_.cancel();
  if (is_joined_ || identity_.term > 0 || !joiners_.empty()) {
    std::ignore = clients_.meta().ask(kCall, {.session = identity_.id, .operation = kLeave.code},
                                      kLeavingPatience);
  }
}

void VolumeLink::hold(uint64_t inode) {
  ++held_[inode];
  closed_.erase(inode);
}

void VolumeLink::let_go(uint64_t inode) {
  if (--held_.at(inode) == 0) {
    held_.erase(inode);
    closed_.insert(inode);
  }
}

bool VolumeLink::is_fenced(const Pending& pending) const {
  return (pending.fence && *pending.fence) ||
         (pending.changer && hooks.is_barred(*pending.changer));
}

void VolumeLink::start(Pending pending) {
  if (is_fenced(pending) || (!is_joined_ && identity_.role == Role::drainer)) {
    settle(pending);
    pending.done(lapsed());
  } else if (!is_joined_) {
    waiting_.push_back(std::move(pending));
    if (joiners_.empty()) {
      join([](const auto&) {});
    }
  } else if (pending.effect == Effect::none || pending.is_in_doubt) {
    send(std::move(pending));
  } else {
    waiting_.push_back(std::move(pending));
    send_waiting();
  }
}

void VolumeLink::send_waiting() {
  if (!waiting_.empty() && Clock::now() - heard_ > kLongestTrust) {
    renew();
    return;
  }
  for (; !waiting_.empty() && is_joined_ && (waiting_.front().is_in_doubt || !free_slots_.empty());
       waiting_.pop_front()) {
    send(std::move(waiting_.front()));
  }
}

void VolumeLink::send(Pending pending) {
  CallData& call = pending.call;
  call.session = identity_.id;
  call.term = identity_.term;
  if (!std::exchange(pending.is_in_doubt, true)) {
    call.serial = ++last_serial_;
    unanswered_.insert(call.serial);
    call.settled = *unanswered_.begin();
    call.closed.assign(closed_.begin(), closed_.end());
    closed_.clear();
    if (pending.effect == Effect::change) {
      call.slot = free_slots_.extract(free_slots_.begin()).value();
    }
  }
  pending.visit.sent = Clock::now();
  directories_.begin(pending.visit);
  const auto sent = std::make_shared<Pending>(std::move(pending));
  clients_.meta().call(kCall, sent->call, sent->deadline, lifetime_.guard([this, sent](auto reply) {
    take(std::move(*sent), std::move(reply));
  }));
}

void VolumeLink::settle(Pending& pending) {
  if (std::exchange(pending.is_in_doubt, false)) {
    unanswered_.erase(pending.call.serial);
    if (pending.effect == Effect::change) {
      free_slots_.insert(pending.call.slot);
    }
  }
}

void VolumeLink::take(Pending pending, Result<Reply<OutcomeData>> reply) {
  static const OutcomeData none;
  directories_.end(pending.visit, reply ? reply->body : none, Clock::now());
  const CallData& call = pending.call;
  const bool is_late_lock = call.operation == kLock.code && call.term != identity_.term;
  const bool has_lapsed = is_late_lock || (!reply && reply.error().code == Errc::lapsed);
  if (has_lapsed && is_joined_ && call.session == identity_.id && call.term == identity_.term) {
    log::warning("the lease on the volume {} has lapsed, or the volume is gone", volume_.name);
    take_lapse(identity_.role == Role::drainer);
  }
  // A lock that was granted before the lapse may be gone, so that must be asked for anew.
  const bool is_harmless = pending.effect == Effect::none || call.operation == kLock.code;
  // A renewal tells of its own moment, and the next follows the join.
  if (has_lapsed && call.operation != kRenew.code &&
      (is_harmless || call.session == identity_.id)) {
    if (is_harmless) {
      settle(pending);
    }
    pending.deadline = std::max(pending.deadline, Clock::now() + timeout_);
    start(std::move(pending));
    // Those in doubt go first, in order. Clang objects to stable_partition in g++ 12's library.
    for (auto front = waiting_.begin(), each = front; each != waiting_.end(); ++each) {
      if (each->is_in_doubt) {
        std::rotate(front++, each, std::next(each));
      }
    }
    return;
  }
  settle(pending);
  if (reply) {
    heard_ = Clock::now();
    room_bytes_ = reply->body.room_bytes;
    is_full_until_ = room_bytes_ == 0 ? heard_ + kLongestTrust : Deadline();
    may_inline_ = reply->body.may_inline;
  }
  pending.done(reply ? Result(std::move(reply->body.body)) : explained(reply.error()));
  send_waiting();
}

// A service that answers renewals, and has no room, holds changes up because its disk is full.
Error VolumeLink::explained(const Error& error) const {
  const bool is_full = Clock::now() < is_full_until_;
  if (error.code == Errc::timed_out && is_full && identity_.role == Role::mount) {
    return {Errc::no_space, error.message};
  }
  return error;
}

void VolumeLink::take_lapse(bool has_ended) {
  is_joined_ = false;
  identity_.term = has_ended ? 0 : identity_.term + 1;
  if (has_ended) {
    identity_.previous = std::exchange(identity_.id, Id::random());
  }
  hooks.on_lapse(has_ended);
  fail_waiting(
      [&](const Pending& each) {
        return is_fenced(each) || identity_.role == Role::drainer ||
               (has_ended && each.is_in_doubt);
      },
      lapsed());
  if (identity_.role != Role::drainer && joiners_.empty()) {
    join([](const auto&) {});
  }
}

void VolumeLink::fail_waiting(const std::function<bool(const Pending&)>& is_chosen,
                              const Error& error) {
  std::vector<Callback<std::string>> failed;
  for (Pending& pending : std::exchange(waiting_, {})) {
    if (is_chosen(pending)) {
      settle(pending);
      failed.push_back(std::move(pending.done));
    } else {
      waiting_.push_back(std::move(pending));
    }
  }
  for (const auto& done : failed) {
    done(error);
  }
}

void VolumeLink::tick() {
  tick_.start(kRenewalInterval, [this] { tick(); });
  const Deadline now = Clock::now();
  // Time for which the process was stopped does not count.
  if (const Duration lost = now - std::exchange(ticked_, now); lost >= kLeastStop) {
    for (Pending& pending : waiting_) {
      pending.deadline += lost;
    }
  }
  fail_waiting([now](const Pending& each) { return each.deadline <= now; },
               explained(fail(Errc::timed_out, "timed out waiting for the metadata service")));
  if (!is_joined_ && joiners_.empty() && identity_.role == Role::mount) {
    join([](const auto&) {});
  }
  renew();
}

void VolumeLink::renew() {
  if (!is_joined_ || std::exchange(is_renewing_, true)) {
    return;
  }
  RenewalData renewal{.mappable = hooks.mappable()};
  for (const auto& [inode, count] : held_) {
    renewal.open.push_back(inode);
  }
  call(kRenew, renewal,
       [this](const Result<RenewedData>& renewed) {
         is_renewing_ = false;
         if (!renewed) {
           return;
         }
         for (const uint64_t inode : renewed->overtaken) {
           hooks.on_overtaken(inode);
         }
         if (renewed->has_compactions) {
           hooks.on_compactions();
         }
       },
       {.patience = kEndlessPatience});
}

}  // namespace stokefs::scratch
