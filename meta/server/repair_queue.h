// Turns blobs that need repair into tasks for stores, at a bounded rate. It stores nothing: after a
// restart the survey finds the same blobs again, and stores report the copies that they have made.
#pragma once

#include <deque>
#include <unordered_set>

#include "core/backoff.h"
#include "core/lru_map.h"
#include "meta/server/repair_step.h"
#include "meta/server/store_table.h"
#include "meta/server/version_table.h"

namespace stokefs {

class RepairQueue {
 public:
  // With no rate, a quarter of the speed of all the stores that are up.
  RepairQueue(BlobTable& blobs, StoreTable& stores, const VersionTable& versions,
              std::optional<uint64_t> bytes_per_s)
      : blobs_(blobs), stores_(stores), versions_(versions), bytes_per_s_(bytes_per_s) {}

  // Queues the blob if something can be done for it now and the queue has room. Gives what stands
  // in the way of its repair, if anything does.
  std::string consider(const Id& blob, const BlobRecord& record, const Standings& standings);

  // A copy that is to go from one store to another, when no repair is waiting.
  struct Move {
    Id from;
    Id to;
    uint64_t stored_bytes = 0;
  };
  void add_move(const Id& blob, const Move& move);
  [[nodiscard]] const std::map<Id, Move>& moves() const { return moves_; }  // By blob.
  [[nodiscard]] uint64_t finished_moves() const { return finished_moves_; }
  [[nodiscard]] bool is_idle() const {
    return queue_.empty() && assigned_.empty() && moves_.empty();
  }

  // Ends the store's task for the blob, if it has one. After a move, gives the store that it left.
  Id settle(const Id& store, const wire::CopyReportData& report);

  // Makes tasks of what is queued. Says whether it has changed a record on the way.
  Result<bool> assign();

  [[nodiscard]] std::vector<wire::TaskData> tasks_of(const Id& store) const;

 private:
  struct Assigned {
    Id store;
    wire::TaskData task;
    Deadline given_up;
  };

  struct Setback {
    std::vector<Id> stores;
    uint32_t count = 0;
    Backoff backoff{500ms, 512s};
    Deadline until;
    std::string reason;
  };

  RepairStep step_for(const Id& blob, const BlobRecord& record, const Standings& standings);
  void enqueue(const Id& blob, bool first);
  void refill(const Standings& standings);
  Result<void> start_moves(Standings& standings);
  [[nodiscard]] bool may_start(const Standings& standings) const;
  void start(const Id& blob, const BlobRecord& record, const RepairStep& step,
             Standings& standings);

  BlobTable& blobs_;
  StoreTable& stores_;
  const VersionTable& versions_;
  std::optional<uint64_t> bytes_per_s_;
  double allowance_bytes_ = 0;
  Deadline refilled_ = Clock::now();

  std::deque<Id> queue_;
  std::unordered_set<Id> queued_;
  std::map<Id, Assigned> assigned_;  // By blob.
  std::map<Id, Move> moves_;         // Until their copies are made.
  std::deque<Id> unstarted_moves_;
  uint64_t finished_moves_ = 0;
  LruMap<Id, Setback> setbacks_;
  Rota rota_;
};

}  // namespace stokefs
