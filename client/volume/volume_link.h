// A client's session with one volume: joins, renews its lease, and makes its calls.
// Belongs to its clients' loop. A call that cannot be made may fail inside the call, and
// destroying the link drops the callbacks of those that are under way.
//
// After a lapse it joins the same session again, and repeats the calls that were under way. Only if
// the service has ended the session does it take a new one, and those calls fail.
#pragma once

#include <deque>
#include <set>

#include "client/clients.h"
#include "client/read/blob_source.h"
#include "client/volume/directory_cache.h"

namespace stokefs::scratch {

struct ListedVolume {
  VolumeData record;
  VolumeStateData state;
};

// Runs the loop. Errc::not_found if there is none.
Result<ListedVolume> find_volume(Clients& clients, const std::string& name,
                                 Duration patience = kCommandPatience);
Result<ListedVolume> only_volume(VolumesData listed, std::string_view name);

constexpr Duration kEndlessPatience = 24h * 3650;

// Once it is true, the calls that have it fail, since what they rested on is gone.
using Fence = std::shared_ptr<bool>;

struct Terms {
  Fence fence;
  uint32_t thread = 0;
  std::optional<Duration> patience;
  Syncing syncs = Syncing::its_changes;
  std::optional<pid_t> changer;  // The thread for which it changes something.
};

class VolumeLink {
 public:
  struct Hooks {
    std::function<void(const Id&)> on_new_session = [](const Id&) {};  // Before it joins.
    std::function<void(bool has_ended)> on_lapse = [](bool) {};
    std::function<std::vector<uint64_t>()> locked = [] { return std::vector<uint64_t>(); };
    // With those that have lost their locks. True if it has given up the locks of others.
    std::function<bool(const std::set<uint64_t>&)> on_rejoin = [](const auto&) { return false; };
    std::function<bool(pid_t thread)> is_barred = [](pid_t) { return false; };
    std::function<std::vector<uint64_t>()> mappable = [] { return std::vector<uint64_t>(); };
    std::function<void(uint64_t inode)> on_overtaken = [](uint64_t) {};
    Action on_compactions = [] {};
  };

  // A drainer joins only when it is told to. Others do as they need, and again after a lapse.
  VolumeLink(Clients& clients, VolumeData volume, Role role, Duration timeout,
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
           .fence = terms.fence,
           .changer = terms.changer,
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

  // Makes a callback that ends with the link.
  template <class Function>
  auto guard(Function function) const {
    return lifetime_.guard(std::move(function));
  }

  [[nodiscard]] Clients& clients() const { return clients_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] const VolumeData& volume() const { return volume_; }  // When it last joined.
  [[nodiscard]] const Id& session() const { return identity_.id; }    // That it has, or is to have.
  [[nodiscard]] Role role() const { return identity_.role; }

  // As last heard.
  [[nodiscard]] uint64_t room_bytes() const { return room_bytes_; }
  [[nodiscard]] bool may_inline() const { return may_inline_; }

  Hooks hooks;
  BlobSource source;  // Of its files' bytes. At first that is the stores.

 private:
  struct Pending {
    CallData call;
    Effect effect;
    DirectoryCache::Visit visit;
    Fence fence;
    std::optional<pid_t> changer;
    Deadline deadline;
    Callback<std::string> done;
    bool is_in_doubt = false;  // It has been sent, and keeps its serial and its slot.
  };

  [[nodiscard]] bool is_fenced(const Pending& pending) const;
  void start(Pending pending);
  void send_waiting();
  void send(Pending pending);
  void take(Pending pending, Result<Reply<OutcomeData>> reply);
  void send_join();
  void take_join(const Result<Reply<VolumeData>>& reply);
  void take_kept_locks(std::span<const uint64_t> kept);
  [[nodiscard]] Error explained(const Error& error) const;
  void take_lapse(bool has_ended);
  void settle(Pending& pending);
  void fail_waiting(const std::function<bool(const Pending&)>& is_chosen, const Error& error);
  void tick();
  void renew();

  Clients& clients_;
  VolumeData volume_;
  Duration timeout_;
  SessionData identity_;
  bool is_joined_ = false;
  bool is_leaving_ = false;
  std::vector<Callback<void>> joiners_;

  std::deque<Pending> waiting_;
  uint64_t last_serial_ = 0;
  std::set<uint64_t> unanswered_;
  std::set<uint16_t> free_slots_;
  Deadline heard_;
  Deadline ticked_ = Clock::now();
  bool is_renewing_ = false;

  DirectoryCache directories_;
  std::map<uint64_t, size_t> held_;
  std::set<uint64_t> closed_;  // Since the last call.
  uint64_t room_bytes_ = 0;
  Deadline is_full_until_;
  bool may_inline_ = false;
  Timer tick_;
  Lifetime lifetime_;
};

// A blob that is gone or refused must not look like a file that is gone, or a wrong argument.
inline Error as_failed_transfer(const Error& error) {
  const bool is_misleading =
      error.code == Errc::not_found || error.code == Errc::stale || error.code == Errc::invalid;
  return {is_misleading ? Errc::io : error.code, error.message};
}

// For a callback that wants no value.
inline auto outcome_to(Callback<void> done) {
  return
      [done = std::move(done)](const auto& reply) { done(reply ? Result<void>() : reply.error()); };
}

}  // namespace stokefs::scratch
