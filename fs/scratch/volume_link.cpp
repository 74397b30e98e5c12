#include "fs/scratch/volume_link.h"

#include <unistd.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/dataset_name.h"

namespace stokefs::scratch {
namespace {

// After so long a silence the session may have lapsed. A change that is sent in a lapsed session
// must fail, since it may have been carried out, so changes then wait for a renewal.
constexpr Duration kLongestTrust = 3 * kRenewalInterval;
constexpr Duration kLeavingPatience = 1s;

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

Result<ListedVolume> find_volume(Cluster& cluster, const std::string& name, Duration patience) {
  TRY(check_dataset_name(name, "volume"));
  return only_volume(TRY(cluster.meta().ask(kListVolumes, {.name = name}, patience)), name);
}

VolumeLink::VolumeLink(Cluster& cluster, VolumeData volume, Role role, Duration timeout,
                       const Id& previous)
    : cluster_(cluster),
      volume_(std::move(volume)),
      timeout_(timeout),
      identity_{.id = Id::random(),
                .volume = volume_.id,
                .role = role,
                .host = host_name(),
                .pid = static_cast<uint32_t>(getpid()),
                .previous = previous},
      tick_(cluster.loop()) {
  for (uint16_t slot = 0; slot < kSlots; ++slot) {
    free_slots_.insert(slot);
  }
  tick_.start(kRenewalInterval, [this] { tick(); });
}

void VolumeLink::join(Callback<void> done) {
  if (!session_.empty()) {
    done({});
    return;
  }
  joiners_.push_back(std::move(done));
  if (joiners_.size() == 1) {
    hooks.on_new_session(identity_.id);
    cluster_.meta().call(kJoin, identity_, Clock::now() + timeout_,
                         [this](const auto& reply) { take_join(reply); });
  }
}

void VolumeLink::take_join(const Result<Reply<VolumeData>>& reply) {
  const auto joiners = std::exchange(joiners_, {});
  if (reply) {
    volume_ = reply->body;
    session_ = identity_.id;
    heard_ = Clock::now();
    renew();
    send_waiting();
  } else {
    identity_.previous = std::exchange(identity_.id, Id::random());
    fail_waiting(Deadline::max(), reply.error());
  }
  for (const Callback<void>& done : joiners) {
    done(reply ? Result<void>() : reply.error());
  }
}

void VolumeLink::leave() {
  tick_.cancel();
  if (!session_.empty() || !joiners_.empty()) {
    std::ignore = cluster_.meta().ask(kCall, {.session = identity_.id, .operation = kLeave.code},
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

void VolumeLink::start(Pending pending) {
  const bool is_refused = pending.session.empty()
                              ? session_.empty() && identity_.role == Role::drainer
                              : pending.session != session_;
  if (is_refused) {
    pending.done(lapsed());
  } else if (session_.empty()) {
    waiting_.push_back(std::move(pending));
    if (joiners_.empty()) {
      join([](const auto&) {});
    }
  } else if (pending.effect == Effect::none) {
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
  for (; !waiting_.empty() && !session_.empty() && !free_slots_.empty(); waiting_.pop_front()) {
    send(std::move(waiting_.front()));
  }
}

void VolumeLink::send(Pending pending) {
  CallData& call = pending.call;
  call.session = session_;
  call.serial = ++last_serial_;
  unanswered_.insert(call.serial);
  call.settled = *unanswered_.begin();
  call.closed.assign(closed_.begin(), closed_.end());
  closed_.clear();
  if (pending.effect == Effect::change) {
    call.slot = free_slots_.extract(free_slots_.begin()).value();
  }
  pending.visit.sent = Clock::now();
  directories_.begin(pending.visit);
  const auto sent = std::make_shared<Pending>(std::move(pending));
  cluster_.meta().call(kCall, sent->call, sent->deadline,
                       [this, sent](auto reply) { take(std::move(*sent), std::move(reply)); });
}

void VolumeLink::take(Pending pending, Result<Reply<OutcomeData>> reply) {
  unanswered_.erase(pending.call.serial);
  static const OutcomeData none;
  directories_.end(pending.visit, reply ? reply->body : none, Clock::now());
  if (pending.effect == Effect::change) {
    free_slots_.insert(pending.call.slot);
  }
  const bool has_lapsed = !reply && reply.error().code == Errc::lapsed;
  if (has_lapsed && pending.call.session == session_) {
    log::warning("the lease on the volume {} has lapsed, or the volume is gone", volume_.name);
    session_ = {};
    identity_.previous = std::exchange(identity_.id, Id::random());
    hooks.on_lapse();
    for (Pending& other : std::exchange(waiting_, {})) {
      start(std::move(other));
    }
  }
  if (has_lapsed && pending.effect == Effect::none) {
    start(std::move(pending));
    return;
  }
  if (reply) {
    heard_ = Clock::now();
    room_bytes_ = reply->body.room_bytes;
    may_inline_ = reply->body.may_inline;
  }
  pending.done(reply ? Result(std::move(reply->body.body)) : reply.error());
  send_waiting();
}

void VolumeLink::fail_waiting(Deadline due_by, const Error& error) {
  std::vector<Callback<std::string>> failed;
  for (Pending& pending : std::exchange(waiting_, {})) {
    pending.deadline <= due_by ? failed.push_back(std::move(pending.done))
                               : waiting_.push_back(std::move(pending));
  }
  for (const auto& done : failed) {
    done(error);
  }
}

void VolumeLink::tick() {
  tick_.start(kRenewalInterval, [this] { tick(); });
  fail_waiting(Clock::now(), fail(Errc::timed_out, "timed out waiting for the metadata service"));
  if (session_.empty() && joiners_.empty() && identity_.role == Role::mount) {
    join([](const auto&) {});
  }
  renew();
}

void VolumeLink::renew() {
  if (session_.empty() || std::exchange(is_renewing_, true)) {
    return;
  }
  RenewalData renewal;
  for (const auto& [inode, count] : held_) {
    renewal.open.push_back(inode);
  }
  call(kRenew, renewal,
       [this](const Result<RenewedData>& renewed) {
         is_renewing_ = false;
         if (renewed && renewed->has_chores) {
           hooks.on_chores();
         }
       },
       {.session = session_, .patience = kEndlessPatience});
}

}  // namespace stokefs::scratch
