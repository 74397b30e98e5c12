// When a volume's next round of draining may begin, the round under way, and why the last failed.
// In memory only.
#pragma once

#include "meta/scratch/round.h"

namespace stokefs::scratch {

class DrainDesk {
 public:
  // For each change that has been made.
  void note(const CallData& call, const Draft& draft);

  // Begins a round if there is none and the time is right.
  Result<RoundData> begin(Draft& draft, const Database& database);

  [[nodiscard]] bool has_round() const { return round_.has_value(); }
  [[nodiscard]] bool awaits(uint64_t inode) const { return round_ && round_->awaits(inode); }
  Result<void> hear_of(uint64_t inode, const Draft& now);

  // Fails unless one is ready.
  Result<DrainRound*> round();

  // With no error if all is at the target.
  void end(std::string error);
  void note_progress() { error_.clear(); }
  void drop_round() { round_.reset(); }
  [[nodiscard]] const std::string& error() const { return error_; }

 private:
  // One thread's removal of undrained files. A round that began amid it could drain the marker of
  // a checkpoint that has lost a part.
  struct Removal {
    Deadline last;
    bool took_folder = false;  // In its last step, so it may be over.
  };

  std::optional<DrainRound> round_;
  std::map<std::pair<Id, uint32_t>, Removal> removals_;
  std::optional<Deadline> put_off_since_;
  std::string error_;
};

}  // namespace stokefs::scratch
