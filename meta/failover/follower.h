// A standby's side of the log: keeps its database at the head, and claims the head once its leader
// has fallen silent. It begins a log if there is none. Belongs to one event loop.
#pragma once

#include "meta/failover/database_copy.h"
#include "meta/failover/log_client.h"
#include "meta/failover/replica_syncer.h"

namespace stokefs {

class Follower {
 public:
  struct Options {
    std::string address;
    bool joins = false;   // Its key is from a cluster file, so an empty database is no new cluster.
    bool closes = false;  // It ends the log, to serve alone.
    bool is_starting = false;  // A log that it cannot follow is then a failure at first sight.
  };

  // At most one of these comes to be set, and it then does nothing more.
  struct Ending {
    std::optional<LogView> claim;  // It leads, or has closed the log and may serve alone.
    std::optional<Error> failure;
    bool has_copy = false;  // Its directory is to be opened again.
  };

  // `on_change` is called when ending() or services() has changed.
  Follower(Transport& transport, LogClient& client, const MetaDirectory& directory, Options options,
           Action on_change);

  [[nodiscard]] const Ending& ending() const { return ending_; }

  // Empty until it has seen that the log is its own cluster's.
  [[nodiscard]] const std::vector<std::string>& services() const { return services_; }

  // Empty if no other service is known to lead.
  [[nodiscard]] std::string leader() const;
  [[nodiscard]] bool has_sought_leader_in_vain() const { return has_polled_ && leader().empty(); }
  [[nodiscard]] wire::ServiceStateData state() const;

  // Reads the log soon. A client that turns to a standby may have lost the leader.
  void hasten();

 private:
  void poll();
  void on_view(const Result<LogView>& view, Deadline asked);
  Result<void> follow(const LogView& view);
  Result<void> found(const LogView& view);
  Result<void> check_log(const wire::LogHeadData& head);
  Result<void> copy_from(const wire::LogHeadData& head);
  Result<void> apply(const LogView& view, const wire::LogHeadData& head, LogPosition& position);
  [[nodiscard]] bool may_claim(const wire::LogHeadData& head) const;
  void claim(LogUpdate update);
  Result<void> on_claimed(const LogView& view);
  void spoil(LogUpdate update);
  void poll_after(const Result<LogView>& written);
  [[nodiscard]] Error lost_log(std::string_view how) const;
  void report(const Error& error);

  Transport& transport_;
  LogClient& client_;
  const MetaDirectory& directory_;
  Replica replica_;
  Options options_;
  Action on_change_;

  std::optional<LogPosition> position_;
  bool has_rolled_back_ = false;
  bool has_made_cluster_ = false;
  std::vector<wire::LogPieceData> pieces_;  // Of the entry after the position.
  std::unique_ptr<DatabaseCopy> copy_;

  wire::LogHeadData head_;
  int64_t revision_ = 0;
  Deadline head_seen_;                 // When it first saw that revision.
  std::optional<Deadline> in_reach_;   // Since when etcd has been answering promptly.
  Deadline caught_up_ = Clock::now();  // When it last had all of the log.
  bool has_polled_ = false;
  bool is_caught_up_ = false;
  bool has_caught_up_ = false;
  bool is_calm_ = false;           // Its next poll is far off.
  Id claim_stamp_ = Id::random();  // Of its last claim.
  bool is_writing_ = false;
  Deadline next_announcement_;

  std::vector<std::string> services_;
  std::string trouble_;
  Deadline next_complaint_;
  Ending ending_;
  ReplicaSyncer syncer_;
  Timer next_poll_;
  Lifetime lifetime_;
};

}  // namespace stokefs
