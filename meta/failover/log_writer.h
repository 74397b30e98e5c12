// The leader's side of the log. It applies each write to the database at once, sends all that have
// come meanwhile as one entry, and lets a reply leave only when etcd has every write before it and
// no other service can be leading. Belongs to one event loop.
#pragma once

#include <deque>

#include "meta/database/replica.h"
#include "meta/failover/log_client.h"
#include "meta/failover/replica_syncer.h"
#include "transport/rpc_server.h"

namespace stokefs {

class LogWriter final : public WriteLog {
 public:
  // The head is this service's claim, and the database is at it. It is the database's WriteLog for
  // as long as it lives. `on_change` is called when ending() or services() has changed.
  LogWriter(EventLoop& loop, LogClient& client, Database& database, wire::LogHeadData head,
            int64_t revision, Action on_change);
  LogWriter(const LogWriter&) = delete;
  LogWriter& operator=(const LogWriter&) = delete;
  ~LogWriter() override;

  Result<void> write(const Batch& batch) override;
  [[nodiscard]] bool is_backlogged() const override;

  // Keeps their order. An action may run inside the call, or never.
  void when_committed(Action action, ReplyUrgency urgency);

  // Why it no longer leads, once that is so.
  [[nodiscard]] const std::optional<Error>& ending() const { return ending_; }

  [[nodiscard]] const wire::LogHeadData& head() const { return head_; }
  [[nodiscard]] const std::vector<std::string>& services() const { return services_; }
  [[nodiscard]] size_t ready_standbys() const;

 private:
  // Neither clock is enough alone: one can be set back, and the other stops while a machine sleeps.
  struct Moment {
    Deadline steady = Clock::now();
    std::chrono::system_clock::time_point wall = std::chrono::system_clock::now();
  };

  struct Entry {
    Id id;
    std::string bytes;
    uint64_t last_serial = 0;
    uint32_t sent_pieces = 0;
  };

  struct Member {
    wire::LogMemberData record;
    Deadline changed;
  };

  [[nodiscard]] bool has_lease() const;
  void plan_next();
  void send_next();
  void begin_entry();
  void add_piece(LogUpdate& update, const Entry& entry) const;
  void add_upkeep(LogUpdate& update);
  void send(const std::shared_ptr<const LogUpdate>& update, Moment first_sent);
  void on_written(const LogUpdate& update, const LogView& view, Duration took);
  void take_members(std::span<const wire::LogMemberData> members);
  void end(const Error& reason);

  LogClient& client_;
  Database& database_;
  wire::LogHeadData head_;
  int64_t revision_;
  Action on_change_;

  uint64_t written_ = 0;  // These are serials of writes.
  uint64_t committed_ = 0;
  uint64_t awaited_ = 0;
  uint64_t awaited_soon_ = 0;
  std::deque<Batch> queued_;
  uint64_t queued_bytes_ = 0;
  std::optional<Entry> entry_;
  std::deque<std::pair<uint64_t, Action>> held_;

  bool is_sending_ = false;
  Deadline last_written_;
  size_t expected_ = 0;  // Writes that it waits for until then, to send them along.
  Deadline gathers_until_;
  std::optional<Moment> renewed_;
  std::string trouble_;
  std::optional<Error> ending_;

  std::map<std::string, Member> members_;
  std::vector<std::string> services_;
  Deadline next_upkeep_;
  uint64_t uncompacted_bytes_;
  ReplicaSyncer syncer_;
  Timer next_send_;
  Timer step_down_;
  Lifetime lifetime_;
};

}  // namespace stokefs
