// When a volume's next round of draining may begin, the round under way, who waits for the drain,
// and why it last failed. In memory only.
#pragma once

#include "meta/volume/round.h"
#include "meta/volume/save_tracker.h"

namespace stokefs::scratch {

class DrainCoordinator {
 public:
  // The volume as it is.
  struct Present {
    const Database& database;
    const VolumeData& volume;
    const std::map<uint64_t, UnclosedData>& unclosed;
  };

  // Before a transaction is applied. If it begins a save, the moment before is kept for the next
  // round, and this says that the transaction must be made anew.
  bool keeps_moment_before(const CallData& call, const Transaction& txn, const Present& present);
  void note(const CallData& call, const Transaction& txn);

  // Begins a round if there is none and the time is right.
  Result<RoundData> begin(Transaction& txn, const Present& present);

  // Of the round and the kept moment. With neither, UINT64_MAX and 0.
  [[nodiscard]] uint64_t oldest_stamp() const;
  [[nodiscard]] uint64_t newest_stamp() const;

  [[nodiscard]] bool awaits(uint64_t inode, uint64_t flushed) const;
  Result<void> hear_of(uint64_t inode, const Transaction& now);

  // Fails unless one is ready.
  Result<DrainRound*> round();

  void end_round();
  void note_failure(const FailureData& failure);
  void note_drainer_gone();
  void drop_kept_moment() { next_.reset(); }
  [[nodiscard]] const std::string& error() const { return error_; }

  Waiting wait(const VolumeRequestData& request, const VolumeData& volume);
  [[nodiscard]] bool has_waiters(const VolumeData& volume) const;
  bool begin_check(const VolumeData& volume);
  void end_check(const VolumeData& volume, bool was_whole);

 private:
  struct Waiter {
    enum class Check : uint8_t { due, under_way, done };

    [[nodiscard]] bool is_drained(const VolumeData& volume) const;
    [[nodiscard]] Waiting standing(const VolumeData& volume) const;

    uint64_t stamp = 0;
    Check check = Check::due;
    bool is_refused = false;
    Deadline heard;
  };

  SaveTracker saves_;
  std::optional<DrainRound> round_;
  std::optional<DrainRound> next_;
  bool has_drainer_ = false;
  std::map<Id, Waiter> waiters_;
  std::string error_;
};

}  // namespace stokefs::scratch
