#include "meta/volume/drain_coordinator.h"

#include <algorithm>

#include "meta/volume/changes.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxErrorBytes = 4096;
constexpr size_t kMaxWaiters = 4096;
constexpr Duration kAnsweredWaitersStay = 60s;

}  // namespace

bool DrainCoordinator::keeps_moment_before(const CallData& call, const Transaction& txn,
                                           const Present& present) {
  if (!Changes::are_kept(present.volume) ||
      !saves_.is_rest_before(txn.activity, {call.session, call.thread}, Clock::now())) {
    return false;
  }
  saves_ = {};
  if (!has_drainer_ || present.volume.changes == 0 || newest_stamp() == present.volume.clock) {
    return false;
  }
  next_.emplace(present.database, present.volume, present.unclosed);
  return true;
}

void DrainCoordinator::note(const CallData& call, const Transaction& txn) {
  if (Changes::are_kept(txn.volume)) {
    saves_.note(txn.activity, {call.session, call.thread}, Clock::now());
  }
}

Result<RoundData> DrainCoordinator::begin(Transaction& txn, const Present& present) {
  has_drainer_ = true;
  const bool is_urgent = std::ranges::any_of(waiters_, [&](const auto& each) {
    return !each.second.is_refused && !each.second.is_drained(present.volume);
  });
  if (!round_ && saves_.is_at_rest(Clock::now(), is_urgent)) {
    saves_ = {};
    next_.emplace(present.database, present.volume, present.unclosed);
  }
  if (!round_ && next_) {
    round_.emplace(std::move(*next_));
    next_.reset();
  }
  if (!round_) {
    return RoundData();
  }
  DrainRound& round = *round_;
  txn.changes_volume = std::exchange(txn.volume.begun, round.stamp()) != round.stamp();
  TRY(round.hear_of_all(txn));
  return RoundData{
      .is_ready = round.is_ready(), .stamp = round.stamp(), .drained = txn.volume.drained};
}

uint64_t DrainCoordinator::oldest_stamp() const {
  return std::min(round_ ? round_->stamp() : UINT64_MAX, next_ ? next_->stamp() : UINT64_MAX);
}

uint64_t DrainCoordinator::newest_stamp() const {
  return std::max(round_ ? round_->stamp() : 0, next_ ? next_->stamp() : 0);
}

bool DrainCoordinator::awaits(uint64_t inode, uint64_t flushed) const {
  const auto will_miss = [&](const std::optional<DrainRound>& round) {
    return round && round->stamp() >= flushed && !round->awaits(inode);
  };
  return !will_miss(round_) && !will_miss(next_);
}

Result<void> DrainCoordinator::hear_of(uint64_t inode, const Transaction& now) {
  if (round_) {
    TRY(round_->hear_of(inode, now));
  }
  if (next_) {
    TRY(next_->hear_of(inode, now));
  }
  return {};
}

Result<DrainRound*> DrainCoordinator::round() {
  if (!round_ || !round_->is_ready()) {
    return fail(Errc::conflict, "the metadata service has restarted");
  }
  return &*round_;
}

void DrainCoordinator::end_round() {
  round_.reset();
  error_.clear();
}

void DrainCoordinator::note_failure(const FailureData& failure) {
  error_ = failure.text.substr(0, kMaxErrorBytes);
  if (error_.empty()) {
    return;
  }
  note_drainer_gone();
  for (auto& [id, waiter] : waiters_) {
    waiter.is_refused |= failure.is_final;
  }
}

void DrainCoordinator::note_drainer_gone() {
  round_.reset();
  next_.reset();
  has_drainer_ = false;
}

bool DrainCoordinator::Waiter::is_drained(const VolumeData& volume) const {
  return !volume.is_restoring && (volume.changes == 0 || volume.drained >= stamp);
}

Waiting DrainCoordinator::Waiter::standing(const VolumeData& volume) const {
  if (check == Check::done && (stamp == 0 || is_drained(volume))) {
    return Waiting::served;
  }
  return is_refused ? Waiting::refused : Waiting::pending;
}

Waiting DrainCoordinator::wait(const VolumeRequestData& request, const VolumeData& volume) {
  const Deadline now = Clock::now();
  if (!waiters_.contains(request.waiter)) {
    std::erase_if(waiters_, [&](const auto& each) {
      const bool may_go =
          each.second.standing(volume) != Waiting::pending || waiters_.size() >= kMaxWaiters;
      return may_go && now - each.second.heard > kAnsweredWaitersStay;
    });
    if (waiters_.size() >= kMaxWaiters) {
      return Waiting::pending;
    }
    waiters_[request.waiter].stamp = std::min(request.stamp, volume.clock);
  }
  Waiter& waiter = waiters_.at(request.waiter);
  waiter.heard = now;
  return waiter.standing(volume);
}

bool DrainCoordinator::has_waiters(const VolumeData& volume) const {
  return std::ranges::any_of(
      waiters_, [&](const auto& each) { return each.second.standing(volume) == Waiting::pending; });
}

bool DrainCoordinator::begin_check(const VolumeData& volume) {
  has_drainer_ = true;
  bool is_due = false;
  for (auto& [id, waiter] : waiters_) {
    if (waiter.standing(volume) == Waiting::pending && waiter.is_drained(volume)) {
      waiter.check = Waiter::Check::under_way;
      is_due = true;
    }
  }
  return is_due;
}

void DrainCoordinator::end_check(const VolumeData& volume, bool was_whole) {
  error_.clear();
  for (auto& [id, waiter] : waiters_) {
    if (waiter.check == Waiter::Check::under_way) {
      waiter.check = Waiter::Check::done;
      waiter.stamp = was_whole ? 0 : volume.clock;
    }
  }
}

}  // namespace stokefs::scratch
