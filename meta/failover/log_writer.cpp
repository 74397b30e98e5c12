#include "meta/failover/log_writer.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr Duration kBulkPause = 10ms;
constexpr Duration kLongestGathering = 2ms;
constexpr Duration kResendPause = 20ms;
constexpr Duration kStepDownAfter = 2500ms;  // Its clients then look for another.
constexpr Duration kStandbyMissedAfter = 5 * kMemberInterval;
constexpr Duration kMemberForgottenAfter = 24h;

constexpr size_t kPieceBytes = 256 * kKiB;
constexpr uint64_t kBytesPerEtcdWrite = 1 * kKiB;  // Beyond its piece.

// These keep etcd far below its usual quota of 2 GiB, however long a service stays away.
constexpr uint64_t kMostKeptBytes = 128 * kMiB;
constexpr uint64_t kMostKeptBytesForRunning = 512 * kMiB;  // For one that is catching up.
constexpr uint64_t kBytesPerCompaction = 32 * kMiB;
constexpr uint64_t kMostTrimmedAtOnce = 2000;

uint64_t size_of(const Batch& batch) {
  uint64_t bytes = 0;
  for (const auto& [key, value] : batch.changes()) {
    bytes += key.size() + (value ? value->size() : 0);
  }
  return bytes;
}

}  // namespace

LogWriter::LogWriter(EventLoop& loop, LogClient& client, Database& database, wire::LogHeadData head,
                     int64_t revision, Action on_change)
    : client_(client),
      database_(database),
      head_(std::move(head)),
      revision_(revision),
      on_change_(std::move(on_change)),
      uncompacted_bytes_(kBytesPerCompaction),
      syncer_(loop, database),
      next_send_(loop),
      step_down_(loop) {
  database_.set_log(this);
  next_send_.start(0s, [this] { send_next(); });
}

LogWriter::~LogWriter() {
  database_.set_log(nullptr);
}

Result<void> LogWriter::write(const Batch& batch) {
  TRY(Replica(database_).write_tentatively(batch, written_ + 1));
  ++written_;
  queued_bytes_ += size_of(queued_.emplace_back(batch));
  plan_next();
  return {};
}

bool LogWriter::is_backlogged() const {
  return queued_bytes_ > kPieceBytes / 4;
}

bool LogWriter::has_lease() const {
  const Moment now;
  return !ending_ && renewed_ && now.steady - renewed_->steady < kLeaderLease &&
         now.wall - renewed_->wall < kLeaderLease;
}

void LogWriter::when_committed(Action action, ReplyUrgency urgency) {
  if (held_.empty() && committed_ == written_ && has_lease()) {
    action();
  } else {
    held_.emplace_back(written_, std::move(action));
    if (urgency == ReplyUrgency::now) {
      awaited_ = written_;
    } else if (urgency == ReplyUrgency::soon) {
      awaited_soon_ = written_;
    }
    plan_next();
  }
}

size_t LogWriter::ready_standbys() const {
  return std::ranges::count_if(members_, [this](const auto& each) {
    return each.first != head_.leader && each.second.record.is_ready &&
           Clock::now() - each.second.changed < kStandbyMissedAfter;
  });
}

void LogWriter::begin_entry() {
  std::map<std::string, std::optional<std::string>> latest;
  for (uint64_t bytes = 0; bytes < kPieceBytes / 2 && !queued_.empty(); queued_.pop_front()) {
    for (const auto& [key, value] : queued_.front().changes()) {
      latest[key] = value;
    }
    const uint64_t size = size_of(queued_.front());
    bytes += size;
    queued_bytes_ -= size;
  }
  Batch merged;
  for (auto& [key, value] : latest) {
    if (value) {
      merged.put(key, std::move(*value));
    } else {
      merged.erase(key);
    }
  }
  entry_ = {
      .id = Id::random(), .bytes = encode_batch(merged), .last_serial = written_ - queued_.size()};
}

void LogWriter::add_piece(LogUpdate& update, const Entry& entry) const {
  const wire::LogPieceData& piece = update.piece.emplace(wire::LogPieceData{
      .number = head_.number + 1,
      .entry = entry.id,
      .previous = head_.entry,
      .index = entry.sent_pieces,
      .count = static_cast<uint32_t>(divide_up(entry.bytes.size(), kPieceBytes)),
      .bytes = entry.bytes.substr(entry.sent_pieces * kPieceBytes, kPieceBytes)});
  if (piece.index + 1 == piece.count) {
    update.head.number = piece.number;
    update.head.entry = entry.id;
    update.head.kept_bytes += entry.bytes.size() + kBytesPerEtcdWrite;
  }
}

// It trims what all services have on their disks. Past the limit it trims what it has on its own,
// and those that lack it must copy the database.
void LogWriter::add_upkeep(LogUpdate& update) {
  const int64_t now_unix_s = std::time(nullptr);
  update.member = {.address = head_.leader,
                   .synced = syncer_.synced(),
                   .is_ready = true,
                   .heard_unix_s = now_unix_s};
  uint64_t needless = members_.empty() ? 0 : syncer_.synced();
  uint64_t most_bytes = kMostKeptBytes;
  for (const auto& [address, member] : members_) {
    if (Clock::now() - member.changed < kStandbyMissedAfter && !member.record.is_ready) {
      most_bytes = kMostKeptBytesForRunning;
    }
    needless = std::min(needless, member.record.synced);
    if (address != head_.leader && Clock::now() - member.changed > kStandbyMissedAfter &&
        now_unix_s - member.record.heard_unix_s > kMemberForgottenAfter / 1s) {
      update.forgotten.push_back(address);
    }
  }
  const uint64_t kept = head_.number + 1 - head_.first;
  uint64_t trimmed = minus_or_zero(needless + 1, head_.first);
  if (head_.kept_bytes > most_bytes) {
    const uint64_t excess = divide_up(kept * (head_.kept_bytes - most_bytes), head_.kept_bytes);
    trimmed = std::max(trimmed, std::min(excess, minus_or_zero(syncer_.synced() + 1, head_.first)));
  }
  trimmed = std::min(trimmed, kMostTrimmedAtOnce);
  if (trimmed > 0) {
    update.trims_from = head_.first;
    update.head.first += trimmed;
    update.head.kept_bytes -= head_.kept_bytes * trimmed / kept;
  }
  syncer_.sync_up_to(head_.number);
  if (uncompacted_bytes_ >= kBytesPerCompaction) {
    uncompacted_bytes_ = 0;
    client_.compact(revision_);
  }
}

// A transaction costs etcd far more than what is in it.
void LogWriter::plan_next() {
  if (is_sending_ || ending_) {
    return;
  }
  Deadline due = last_written_ + (awaited_soon_ > committed_ ? kBulkPause : kRenewalPause);
  if (awaited_ > committed_) {
    due = queued_.size() < expected_ ? gathers_until_ : last_written_;
  }
  if (entry_ || is_backlogged() || !has_lease()) {
    due = last_written_;
  }
  next_send_.start(std::max(due - Clock::now(), Duration()), [this] { send_next(); });
}

void LogWriter::send_next() {
  const auto update = std::make_shared<LogUpdate>(LogUpdate{.revision = revision_, .head = head_});
  update->head.stamp = Id::random();
  update->head.claims = 0;
  if (Clock::now() >= next_upkeep_) {
    next_upkeep_ = Clock::now() + kMemberInterval;
    add_upkeep(*update);
  }
  if (!entry_ && !queued_.empty()) {
    begin_entry();
  }
  if (entry_) {
    add_piece(*update, *entry_);
  }
  is_sending_ = true;
  trouble_ = "etcd is silent";
  step_down_.start(kStepDownAfter, [this] { end({Errc::unavailable, trouble_}); });
  send(update, Moment());
}

void LogWriter::send(const std::shared_ptr<const LogUpdate>& update, Moment first_sent) {
  client_.update(*update, lifetime_.guard([this, update, first_sent](const Result<LogView>& view) {
    if (ending_) {
      return;
    }
    if (!view) {
      trouble_ = view.error().message;
      next_send_.start(kResendPause, [this, update, first_sent] { send(update, first_sent); });
    } else if (view->head && view->head->stamp == update->head.stamp) {
      renewed_ = first_sent;
      on_written(*update, *view, Clock::now() - first_sent.steady);
    } else {
      end(fail(Errc::conflict, "the log in etcd has been changed by another"));
    }
  }));
}

void LogWriter::on_written(const LogUpdate& update, const LogView& view, Duration took) {
  step_down_.cancel();
  head_ = update.head;
  revision_ = view.revision;
  uncompacted_bytes_ += kBytesPerEtcdWrite + (update.piece ? update.piece->bytes.size() : 0);
  if (entry_ && update.piece && ++entry_->sent_pieces == update.piece->count) {
    const Result<void> confirmed = Replica(database_).confirm(
        committed_ + 1, entry_->last_serial,
        {.log = head_.log, .number = head_.number, .entry = head_.entry});
    if (!confirmed) {
      end(confirmed.error());
      return;
    }
    committed_ = entry_->last_serial;
    entry_.reset();
  }
  if (!view.members.empty()) {
    take_members(view.members);
  }
  const size_t held = held_.size();
  while (!held_.empty() && held_.front().first <= committed_ && has_lease()) {
    const Action action = std::move(held_.front().second);
    held_.pop_front();
    action();
  }
  is_sending_ = false;
  last_written_ = Clock::now();
  // Those who have just been answered are likely to write again at once. If they missed the next
  // entry, there would be two groups that each wait for the other's.
  expected_ = queued_.size() + held - held_.size();
  gathers_until_ = last_written_ + std::min(took / 3, kLongestGathering);
  plan_next();
}

void LogWriter::take_members(std::span<const wire::LogMemberData> members) {
  std::map<std::string, Member> now;
  for (const wire::LogMemberData& record : members) {
    const auto known = members_.find(record.address);
    const bool is_same =
        known != members_.end() && known->second.record.heard_unix_s == record.heard_unix_s;
    now[record.address] = {record, is_same ? known->second.changed : Clock::now()};
  }
  members_ = std::move(now);
  if (std::exchange(services_, addresses_of(members, head_.leader)) != services_) {
    on_change_();
  }
}

void LogWriter::end(const Error& reason) {
  ending_ = reason;
  next_send_.cancel();
  on_change_();
}

}  // namespace stokefs
