#include "meta/scratch/drain_desk.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kRemovalPause = 2s;
constexpr Duration kLongestDelay = 30s;

}  // namespace

void DrainDesk::note(const CallData& call, const Draft& draft) {
  const std::pair remover(call.session, call.thread);
  const bool takes_folder = call.operation == kRemoveDirectory.code;
  const bool removes = takes_folder || call.operation == kUnlink.code;
  const bool builds = call.operation == kMake.code || call.operation == kRename.code;
  if (removes && (draft.drops_undrained || removals_.contains(remover))) {
    removals_[remover] = {Clock::now(), takes_folder};
  }
  std::erase_if(removals_, [&](const auto& each) {
    return Clock::now() - each.second.last > kRemovalPause ||
           (builds && (each.first == remover || each.second.took_folder));
  });
}

Result<RoundData> DrainDesk::begin(Draft& draft, const Database& database) {
  note({}, draft);
  if (!round_) {
    put_off_since_ = put_off_since_.value_or(Clock::now());
    if (!removals_.empty() && Clock::now() - *put_off_since_ < kLongestDelay) {
      return RoundData();
    }
    put_off_since_.reset();
    round_.emplace(TRY(DrainRound::begin(database, draft.volume)));
  }
  DrainRound& round = *round_;
  draft.changes_volume = std::exchange(draft.volume.begun, round.stamp()) != round.stamp();
  TRY(round.hear_of_all(draft));
  return RoundData{
      .is_ready = round.is_ready(), .stamp = round.stamp(), .drained = draft.volume.drained};
}

Result<void> DrainDesk::hear_of(uint64_t inode, const Draft& now) {
  return round_ ? round_->hear_of(inode, now) : Result<void>();
}

Result<DrainRound*> DrainDesk::round() {
  if (!round_ || !round_->is_ready()) {
    return fail(Errc::conflict, "the metadata service has restarted");
  }
  return &*round_;
}

void DrainDesk::end(std::string error) {
  round_.reset();
  error_ = std::move(error);
}

}  // namespace stokefs::scratch
