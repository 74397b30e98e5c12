// A client's session with one volume: joins, renews its lease, and makes its calls.
// Belongs to the cluster's loop, which must not run once it is gone. A call that cannot be made
// may fail inside the call.
#pragma once

#include <deque>
#include <set>

#include "fs/client/cluster.h"
#include "fs/scratch/directory_cache.h"

namespace stokefs::scratch {

struct ListedVolume {
  VolumeData record;
  VolumeStateData state;
};

// Runs the loop. Errc::not_found if there is none.
Result<ListedVolume> find_volume(Cluster& cluster, const std::string& name,
                                 Duration patience = kCommandPatience);
Result<ListedVolume> only_volume(VolumesData listed, std::string_view name);

constexpr Duration kEndlessPatience = 24h * 3650;

struct Terms {
  Id session;  // If any, the only one that may make the call.
  uint32_t thread = 0;
  std::optional<Duration> patience;
  Syncing syncs = Syncing::its_changes;
};

class VolumeLink {
 public:
  struct Hooks {
    std::function<void(const Id&)> on_new_session = [](const Id&) {};  // Before it joins.
    Action on_lapse = [] {};
    Action on_chores = [] {};
  };

  // A drainer joins only when it is told to. Others do as they need, and again after a lapse.
  VolumeLink(Cluster& cluster, VolumeData volume, Role role, Duration timeout,
             const Id& previous = {});

  void join(Callback<void> done);

  // Runs the loop for a short while.
  void leave();

  template <class Request, class Response>
  void call(Operation<Request, Response> operation, const Request& request,
            std::type_identity_t<Callback<Response>> done, const Terms& terms = {}) {
    start({.call = {.operation = operation.code,
                    .time = time_now(),
                    .thread = terms.thread,
                    .body = encode(request),
                    .wants_leases = identity_.role == Role::mount,
                    .syncs = terms.syncs},
           .effect = operation.effect,
           .visit = DirectoryCache::visit_of(operation, request),
           .session = terms.session,
           .deadline = Clock::now() + terms.patience.value_or(timeout_),
           .done = [done = std::move(done)](const Result<std::string>& body) {
             done(body ? decode<Response>(*body) : body.error());
           }});
  }

  // What kStat would give, if the leases on directories tell.
  std::optional<Result<InodeData>> known(const PlaceData& place) {
    return directories_.find(place, Clock::now());
  }

  // A file that is held is not freed when it loses its last name. Holds are counted.
  void hold(uint64_t inode);
  void let_go(uint64_t inode);

  [[nodiscard]] Cluster& cluster() const { return cluster_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] const VolumeData& volume() const { return volume_; }  // When it last joined.
  [[nodiscard]] const Id& session() const { return session_; }        // Empty if it has none.

  // As last heard.
  [[nodiscard]] uint64_t room_bytes() const { return room_bytes_; }
  [[nodiscard]] bool may_inline() const { return may_inline_; }

  Hooks hooks;

 private:
  struct Pending {
    CallData call;
    Effect effect;
    DirectoryCache::Visit visit;
    Id session;
    Deadline deadline;
    Callback<std::string> done;
  };

  void start(Pending pending);
  void send_waiting();
  void send(Pending pending);
  void take(Pending pending, Result<Reply<OutcomeData>> reply);
  void take_join(const Result<Reply<VolumeData>>& reply);
  void fail_waiting(Deadline due_by, const Error& error);
  void tick();
  void renew();

  Cluster& cluster_;
  VolumeData volume_;
  Duration timeout_;
  SessionData identity_;  // With the id of the session that it has, or is to have.
  Id session_;
  std::vector<Callback<void>> joiners_;

  std::deque<Pending> waiting_;
  uint64_t last_serial_ = 0;
  std::set<uint64_t> unanswered_;
  std::set<uint16_t> free_slots_;
  Deadline heard_;
  bool is_renewing_ = false;

  DirectoryCache directories_;
  std::map<uint64_t, size_t> held_;
  std::set<uint64_t> closed_;  // Since the last call.
  uint64_t room_bytes_ = 0;
  bool may_inline_ = false;
  Timer tick_;
};

// For a callback that wants no value.
inline auto outcome_to(Callback<void> done) {
  return
      [done = std::move(done)](const auto& reply) { done(reply ? Result<void>() : reply.error()); };
}

}  // namespace stokefs::scratch
