#include "meta/server/repair_queue.h"

#include <algorithm>

namespace stokefs {
namespace {

using Kind = RepairStep::Kind;

constexpr size_t kMaxQueued = 65536;
constexpr size_t kMaxSetbacks = 65536;
constexpr size_t kTasksPerStore = 8;
constexpr size_t kStepsPerTurn = 4096;
constexpr Duration kTaskTime = 5min;
constexpr uint32_t kSetbacksToGiveUp = 4;
constexpr double kDefaultShareOfSpeed = 0.25;

}  // namespace

RepairStep RepairQueue::step_for(const Id& blob, const BlobRecord& record,
                                 const Standings& standings) {
  const auto is_being_written = [&] {
    const auto has_receipt = blobs_.has_receipt(blob);
    return !has_receipt || !*has_receipt;
  };
  if (assigned_.contains(blob) || record.is_pending ||
      (versions_.is_uploading(record.upload) && is_being_written())) {
    return {};
  }
  Setback* setback = setbacks_.use(blob);
  if (setback == nullptr) {
    return next_step(record, standings, {});
  }
  // Another store is tried at once. Anything else waits, longer each time.
  RepairStep elsewhere = next_step(record, standings, setback->stores);
  if (elsewhere.kind == Kind::copy) {
    return elsewhere;
  }
  RepairStep again = next_step(record, standings, {});
  if (again.kind == Kind::copy && setback->count >= kSetbacksToGiveUp &&
      (elsewhere.kind == Kind::drop || elsewhere.kind == Kind::forget)) {
    return elsewhere;  // A store that is forced out does without the copy.
  }
  if (again.kind == Kind::none || again.kind == Kind::blocked || Clock::now() >= setback->until) {
    return again;
  }
  return {.kind = setback->count < kSetbacksToGiveUp ? Kind::none : Kind::blocked,
          .obstacle = setback->reason};
}

std::string RepairQueue::consider(const Id& blob, const BlobRecord& record,
                                  const Standings& standings) {
  const RepairStep step = step_for(blob, record, standings);
  if (step.kind == Kind::blocked) {
    return std::string(step.obstacle);
  }
  if (step.kind != Kind::none && queue_.size() < kMaxQueued) {
    enqueue(blob, !record.damaged.empty());
  }
  return {};
}

void RepairQueue::enqueue(const Id& blob, bool first) {
  if (queued_.insert(blob).second) {
    queue_.insert(first ? queue_.begin() : queue_.end(), blob);
  }
}

void RepairQueue::add_move(const Id& blob, const Move& move) {
  if (!assigned_.contains(blob) && moves_.try_emplace(blob, move).second) {
    unstarted_moves_.push_back(blob);
  }
}

Id RepairQueue::settle(const Id& store, const wire::CopyReportData& report) {
  const auto assigned = assigned_.find(report.blob);
  if (assigned == assigned_.end() || assigned->second.store != store) {
    return {};
  }
  const bool is_drop = assigned->second.task.drop;
  if (report.state == wire::CopyState::failed) {
    const Setback* before = setbacks_.use(report.blob);
    Setback setback = before != nullptr ? *before : Setback();
    if (!is_drop && !contains(setback.stores, store)) {
      setback.stores.push_back(store);
    }
    ++setback.count;
    setback.until = Clock::now() + setback.backoff.next();
    setback.reason = report.reason;
    setbacks_.put(report.blob, std::move(setback));
    if (setbacks_.size() > kMaxSetbacks) {
      setbacks_.erase_oldest();
    }
  } else if (report.state == (is_drop ? wire::CopyState::dropped : wire::CopyState::sound)) {
    setbacks_.erase(report.blob);
  } else {
    return {};
  }
  assigned_.erase(assigned);
  enqueue(report.blob, true);
  const auto move = moves_.extract(report.blob);
  if (!move || move.mapped().to != store || report.state != wire::CopyState::sound) {
    return {};
  }
  ++finished_moves_;
  return move.mapped().from;
}

void RepairQueue::refill(const Standings& standings) {
  double rate = 0;
  for (const auto& [id, store] : standings) {
    rate += store.info.up ? static_cast<double>(store.info.speed_bytes_per_s) : 0;
  }
  rate = bytes_per_s_ ? static_cast<double>(*bytes_per_s_)
                      : std::max<double>(rate * kDefaultShareOfSpeed, kMiB);
  const std::chrono::duration<double> passed = Clock::now() - refilled_;
  refilled_ = Clock::now();
  // An idle store asks for tasks twice a second, so half a second's worth may be saved up.
  allowance_bytes_ = std::min(allowance_bytes_ + (rate * passed.count()), rate / 2);
}

Result<bool> RepairQueue::assign() {
  if (is_idle()) {
    return false;
  }
  Standings standings = stores_.standings();
  std::erase_if(assigned_, [&](const auto& each) {
    const bool is_given_up =
        !standings.at(each.second.store).info.up || each.second.given_up < Clock::now();
    if (is_given_up) {
      moves_.erase(each.first);
    }
    return is_given_up;
  });
  refill(standings);
  bool changed = false;
  bool is_synced = false;
  for (size_t i = 0; i < kStepsPerTurn && !queue_.empty() && may_start(standings); ++i) {
    const Id blob = queue_.front();
    queue_.pop_front();
    queued_.erase(blob);
    const auto record = TRY(blobs_.find(blob));
    if (!record) {
      continue;
    }
    const RepairStep step = step_for(blob, *record, standings);
    if (step.kind == Kind::forget) {
      BlobRecord after = *record;
      std::erase(after.stores, step.stores.front());
      std::erase(after.damaged, step.stores.front());
      BlobTable::Edit edit;
      blobs_.change(edit, blob, *record, after);
      TRY(blobs_.commit(std::move(edit), Durability::lazy));
      changed = true;
    } else if (step.kind == Kind::copy || step.kind == Kind::drop) {
      // No power cut may leave a record that knows only the dropped copy.
      TRY(step.kind == Kind::drop && !std::exchange(is_synced, true) ? blobs_.sync()
                                                                     : Result<void>());
      start(blob, *record, step, standings);
    }
  }
  TRY(start_moves(standings));
  return changed;
}

bool RepairQueue::may_start(const Standings& standings) const {
  return allowance_bytes_ > 0 && assigned_.size() < kTasksPerStore * standings.size();
}

Result<void> RepairQueue::start_moves(Standings& standings) {
  for (; queue_.empty() && !unstarted_moves_.empty() && may_start(standings);
       unstarted_moves_.pop_front()) {
    const Id& blob = unstarted_moves_.front();
    const auto move = moves_.find(blob);
    const auto record = TRY(blobs_.find(blob));
    if (move == moves_.end()) {
      continue;
    }
    const Id to = move->second.to;
    if (record && is_settled(*record, standings) && !assigned_.contains(blob) &&
        !contains(record->stores, to) && standings.at(to).takes(record->stored_bytes)) {
      start(blob, *record, {.kind = Kind::copy, .stores = {to}, .others = record->stores},
            standings);
    } else {
      moves_.erase(move);
    }
  }
  return {};
}

void RepairQueue::start(const Id& blob, const BlobRecord& record, const RepairStep& step,
                        Standings& standings) {
  const bool has_copy = contains(record.stores, step.stores.front());
  Assigned assigned{.store = has_copy ? step.stores.front()
                                      : rota_.choose(standings, step.stores, record.stored_bytes),
                    .task = {.blob = blob,
                             .drop = step.kind == Kind::drop,
                             .owner = record.owner,
                             .upload = record.upload,
                             .length = record.length,
                             .stored_bytes = record.stored_bytes},
                    .given_up = Clock::now() + kTaskTime};
  for (const Id& other : step.others) {
    assigned.task.others.push_back(standings.at(other).info);
  }
  assigned_[blob] = std::move(assigned);
  allowance_bytes_ -= static_cast<double>(record.stored_bytes);
}

std::vector<wire::TaskData> RepairQueue::tasks_of(const Id& store) const {
  std::vector<wire::TaskData> tasks;
  for (const auto& [blob, assigned] : assigned_) {
    if (assigned.store == store) {
      tasks.push_back(assigned.task);
    }
  }
  return tasks;
}

}  // namespace stokefs
