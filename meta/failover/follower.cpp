#include "meta/failover/follower.h"

#include "core/backoff.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

// A poll costs etcd about 2 ms of CPU time, so they are rare while the leader is heard from.
constexpr Duration kPollPause = 120ms;
constexpr Duration kCalmPollPause = 500ms;
static_assert(kCalmPollPause > kRenewalPause && 2 * kCalmPollPause < kTakeoverAfter);

constexpr Duration kComplaintPause = 10s;

// When etcd is back after a pause, the leader gets this long to show that it is still there.
constexpr Duration kLeastTimeInReach = 500ms;

// A leader writes nothing while it loads its state. That may take longer with each claim in a row.
constexpr Duration kStartingTime = 3s;
constexpr uint32_t kMostClaimDoublings = 6;

}  // namespace

Follower::Follower(Transport& transport, LogClient& client, const MetaDirectory& directory,
                   Options options, Action on_change)
    : transport_(transport),
      client_(client),
      directory_(directory),
      replica_(directory.database()),
      options_(std::move(options)),
      on_change_(std::move(on_change)),
      syncer_(transport.loop(), directory.database()),
      next_poll_(transport.loop()) {
  if (auto position = replica_.position()) {
    position_ = *position;
    next_poll_.start(0s, [this] { poll(); });
  } else {
    ending_.failure = position.error();
  }
}

std::string Follower::leader() const {
  const bool is_alive = head_.state == wire::HeadState::led && head_.leader != options_.address &&
                        Clock::now() - head_seen_ < kTakeoverAfter;
  return is_alive ? head_.leader : "";
}

wire::ServiceStateData Follower::state() const {
  const Duration lag = Clock::now() - caught_up_;
  return {.is_copying = copy_ != nullptr,
          .lag_ms = static_cast<uint64_t>(is_caught_up_ && lag < kMemberInterval ? 0 : lag / 1ms),
          .trouble =
              trouble_.empty() && !has_caught_up_ && !copy_ ? "it has yet to catch up" : trouble_,
          .services = services_,
          .entry = position_ ? position_->number : 0};
}

void Follower::hasten() {
  if (std::exchange(is_calm_, false)) {
    next_poll_.start(std::max(caught_up_ + kPollPause - Clock::now(), Duration()),
                     [this] { poll(); });
  }
}

void Follower::poll() {
  is_calm_ = false;
  const Deadline now = Clock::now();
  const uint64_t number = position_ ? position_->number : 0;
  std::optional<wire::LogMemberData> member;
  if (!services_.empty() && now >= next_announcement_) {
    next_announcement_ = now + kMemberInterval;
    member = {.address = options_.address,
              .synced = syncer_.synced(),
              .is_ready = has_caught_up_ && trouble_.empty() && !copy_ &&
                          now - caught_up_ < kMemberInterval,
              .heard_unix_s = std::time(nullptr)};
    syncer_.sync_up_to(number);
  }
  client_.read(number + 1, static_cast<uint32_t>(pieces_.size()), std::move(member),
               lifetime_.guard([this, now](const Result<LogView>& view) { on_view(view, now); }));
}

void Follower::on_view(const Result<LogView>& view, Deadline asked) {
  if (!view || Clock::now() - asked > kLeastTimeInReach) {
    in_reach_.reset();
  }
  if (view && !in_reach_) {
    in_reach_ = Clock::now();
  }
  is_caught_up_ = false;
  has_polled_ = true;
  const int64_t last_revision = revision_;
  const Result<void> followed = view ? follow(*view) : view.error();
  if (!followed) {
    report(followed.error());
  } else if (!std::exchange(trouble_, {}).empty()) {
    log::info("following the log in etcd again");
  }
  if (ending_.claim || ending_.failure || ending_.has_copy) {
    on_change_();
  } else if (!is_writing_) {
    const bool is_behind = followed && !is_caught_up_ && !copy_;
    is_calm_ = is_caught_up_ && revision_ != last_revision && head_.claims == 0;
    const Duration pause = is_calm_ ? kCalmPollPause : with_jitter(kPollPause);
    next_poll_.start(is_behind ? 0s : pause, [this] { poll(); });
  }
}

// Errc::conflict is for a log that this database cannot follow.
Error Follower::lost_log(std::string_view how) const {
  return fail(
      Errc::conflict,
      "this database is at entry {}, and etcd has {} its log, as after a wipe or a restore.\n"
      "Restart the service with the highest entry, with --leave-etcd in place of --etcd. "
      "docs/failover.md has the steps.",
      position_ ? position_->number : 0, how);
}

void Follower::report(const Error& error) {
  Error shown = error;
  if (error.code == Errc::denied) {
    shown = error.with_remedy(
        "To make this service one of that cluster's, give it an empty --dir, and that cluster's "
        "file with --cluster. Another cluster needs an etcd of its own.");
  }
  if (error.code == Errc::denied && has_made_cluster_) {
    Batch batch;  // Another new cluster has come first.
    batch.erase(key_of(Table::cluster));
    batch.erase(key_of(Table::position));
    std::ignore = directory_.database().write_locally(batch, Durability::synced);
  }
  const bool is_refusal = error.code == Errc::denied || error.code == Errc::conflict;
  if ((is_refusal && options_.is_starting && services_.empty()) || error.code == Errc::stale) {
    ending_.failure = shown;
  } else if (std::exchange(trouble_, shown.message).empty() || Clock::now() >= next_complaint_) {
    next_complaint_ = Clock::now() + kComplaintPause;
    log::warning("{}; still trying", trouble_);
  }
}

Result<void> Follower::follow(const LogView& view) {
  const bool has_followed = position_ && !position_->is_founding;
  if (!view.head && has_followed) {
    return lost_log("lost");
  }
  const bool is_own_log = position_ && view.head && view.head->log == position_->log;
  if (!view.head || (view.head->state == wire::HeadState::closed && !is_own_log && !has_followed)) {
    return found(view);
  }
  const wire::LogHeadData& head = *view.head;
  TRY(check_log(head));
  if (position_ && (position_->number > head.number ||
                    (position_->number == head.number && position_->entry != head.entry))) {
    spoil({.revision = view.revision, .head = head});
    return {};
  }
  if (std::exchange(revision_, view.revision) != view.revision) {
    head_seen_ = Clock::now();
  }
  if (std::exchange(head_, head).leader != head.leader && head.leader != options_.address) {
    log::info("standing by for the metadata service at {}", head.leader);
  }
  std::vector<wire::LogMemberData> members = view.members;
  members.push_back({.address = head.leader});
  if (std::exchange(services_, addresses_of(members, options_.address)) != services_) {
    on_change_();
  }
  if (!position_ || copy_ || position_->number + 1 < head.first) {
    return copy_from(head);
  }
  LogPosition& position = *position_;
  TRY(directory_.database().check_writable());
  TRY(apply(view, head, position));
  if (position.number < head.number) {
    return {};
  }
  is_caught_up_ = has_caught_up_ = true;
  caught_up_ = Clock::now();
  if (may_claim(head)) {
    claim({.revision = view.revision, .head = head, .drops_unfinished = true});
  }
  return {};
}

Result<void> Follower::found(const LogView& view) {
  const bool is_empty = !TRY(directory_.stored_cluster());
  if (is_empty && options_.joins) {
    return fail(Errc::unavailable,
                "etcd has no log of this cluster yet, and this service has no database of it: "
                "start the one that has, with --etcd");
  }
  if (!position_) {
    const LogPosition first{.log = Id::random(), .entry = Id::random(), .is_founding = true};
    Batch batch;
    batch.put(key_of(Table::cluster), encode(TRY(directory_.cluster())));
    TRY(replica_.advance(std::move(batch), first, Durability::synced));
    has_made_cluster_ = is_empty;
    position_ = first;
  }
  claim({.revision = view.revision,
         .head = {.log = position_->log, .entry = position_->entry, .first = 1},
         .drops_all = true});
  return {};
}

// Errc::stale if there is nothing left for this service to do.
Result<void> Follower::check_log(const wire::LogHeadData& head) {
  if (head.format > kDatabaseFormat) {
    return fail(Errc::conflict,
                "the log in etcd has format {} and this release reads format {}.\nUpgrade StokeFS.",
                head.format, kDatabaseFormat);
  }
  if (position_ ? position_->log != head.log : TRY(directory_.stored_cluster()).has_value()) {
    return fail(Errc::conflict,
                "etcd has a log of this cluster that the database in {0} has not followed, and "
                "either may be the newer.\n"
                "To make this service a standby, move {1} away. To go on from this database, stop "
                "the other services and run: etcdctl del --prefix stokefs/",
                quote(directory_.path().native()),
                quote((directory_.path() / kDatabaseName).native()));
  }
  if (head.state == wire::HeadState::closed &&
      !(options_.closes && head.leader == options_.address)) {
    return fail(Errc::stale,
                "the metadata service at {} has left etcd, and now serves alone.\n"
                "This service and its directory are no longer needed.",
                head.leader);
  }
  if (head.state == wire::HeadState::spoilt) {
    return lost_log("an older state of");
  }
  return {};
}

Result<void> Follower::copy_from(const wire::LogHeadData& head) {
  if (!copy_ && leader().empty()) {
    return fail(Errc::unavailable,
                "it needs a copy of the database, and no service leads: start the one at {}",
                head.leader);
  }
  if (!copy_) {
    log::info("copying the database from {}", head.leader);
    copy_ =
        std::make_unique<DatabaseCopy>(transport_, directory_, TRY(Address::parse(head.leader)));
  }
  const std::optional<Result<void>> outcome = copy_->outcome();
  if (outcome && !*outcome) {
    copy_.reset();
    return fail(Errc::unavailable, "cannot copy the database: {}", outcome->error().message);
  }
  ending_.has_copy = outcome.has_value();
  return {};
}

// What it wrote as a leader is taken back only now, when the log is known to have all that counts.
Result<void> Follower::apply(const LogView& view, const wire::LogHeadData& head,
                             LogPosition& position) {
  if (position.number < head.number &&
      (view.pieces.empty() || view.pieces.front().previous != position.entry)) {
    return lost_log("another history than");
  }
  if (!has_rolled_back_) {
    TRY(replica_.roll_back());
    position.is_founding = false;
    TRY(replica_.advance({}, position, Durability::synced));
    has_rolled_back_ = true;
  }
  for (const wire::LogPieceData& piece : view.pieces) {
    if (piece.number > head.number) {
      break;
    }
    if (piece.previous != position.entry || piece.index != pieces_.size()) {
      return lost_log("lost a part of");
    }
    pieces_.push_back(piece);
    if (pieces_.size() == piece.count) {
      std::string bytes;
      for (const wire::LogPieceData& each : std::exchange(pieces_, {})) {
        bytes += each.bytes;
      }
      const LogPosition next{.log = position.log, .number = piece.number, .entry = piece.entry};
      TRY(replica_.advance(TRY(decode_batch(bytes)), next, Durability::lazy));
      position = next;
    }
  }
  return {};
}

bool Follower::may_claim(const wire::LogHeadData& head) const {
  if (options_.closes || head.state == wire::HeadState::resigned || head.stamp == claim_stamp_) {
    return true;
  }
  const Duration patience =
      head.claims == 0 ? kTakeoverAfter
                       : kStartingTime * (1U << std::min(head.claims - 1, kMostClaimDoublings));
  const Deadline now = Clock::now();
  const Duration silence = now - head_seen_;
  return silence >= patience &&
         (now - in_reach_.value_or(now) >= kLeastTimeInReach || silence >= 8 * kTakeoverAfter);
}

void Follower::claim(LogUpdate update) {
  wire::LogHeadData& head = update.head;
  head.format = kDatabaseFormat;
  head.leader = options_.address;
  head.state = options_.closes ? wire::HeadState::closed : wire::HeadState::led;
  head.stamp = claim_stamp_ = Id::random();
  ++head.epoch;
  ++head.claims;
  is_writing_ = true;
  client_.update(update, lifetime_.guard([this](const Result<LogView>& view) {
    const bool has_won = view && view->head && view->head->stamp == claim_stamp_;
    const Result<void> claimed = has_won ? on_claimed(*view) : Result<void>();
    if (!view || !claimed) {
      report(view ? claimed.error() : view.error());
    }
    if (ending_.failure) {
      on_change_();
    } else if (!has_won || !claimed) {
      poll_after(view);
    }
  }));
}

// Else a service that lacks the same entries as etcd would lead without them.
void Follower::spoil(LogUpdate update) {
  update.head.state = wire::HeadState::spoilt;
  update.head.stamp = Id::random();
  is_writing_ = true;
  client_.update(update,
                 lifetime_.guard([this](const Result<LogView>& view) { poll_after(view); }));
}

void Follower::poll_after(const Result<LogView>& written) {
  is_writing_ = false;
  next_poll_.start(written ? 0s : kPollPause, [this] { poll(); });
}

Result<void> Follower::on_claimed(const LogView& view) {
  if (position_ && position_->is_founding) {
    LogPosition founded = *position_;
    founded.is_founding = false;
    TRY(replica_.advance({}, founded, Durability::synced));
  }
  // One that closes the log has not waited for the leader's lease to end.
  next_poll_.start(options_.closes ? kTakeoverAfter : 0s, [this, view] {
    ending_.claim = view;
    on_change_();
  });
  return {};
}

}  // namespace stokefs
