// Which mounts share which version or volume. A swarm has the mounts of one grant and one Slurm
// job. In memory only: each member keeps a request waiting here. Belongs to one event loop.
#pragma once

#include <map>

#include "meta/server/store_table.h"
#include "transport/rpc_server.h"

namespace stokefs {

class SwarmTable {
 public:
  SwarmTable(EventLoop& loop, const StoreTable& stores, std::string signer)
      : loop_(loop), stores_(stores), signer_(std::move(signer)) {}

  void join(const wire::SwarmRequestData& request, const std::shared_ptr<Exchange>& exchange);

  // For a grant that has been revoked.
  void disband(const Id& grant);

  void tick();

  [[nodiscard]] size_t member_count() const;

 private:
  struct Key {
    Id grant;
    std::string slurm_job;
    Id scope;
    uint32_t part = 0;  // A job that is too large for one swarm has several.

    auto operator<=>(const Key&) const = default;
  };

  struct Member {
    wire::MemberData info;
    Id known;
    std::shared_ptr<Exchange> waiting;
    Deadline heard;  // Or answered.
    bool was_told_busy = false;
  };

  struct Swarm {
    explicit Swarm(EventLoop& loop) : publication(loop) {}

    std::map<Id, Member> members;
    Id revision;
    Buffer list;  // Of the members at that revision, encoded.
    Deadline published;
    Timer publication;  // It runs while the list is out of date.
  };

  Key place_of(const wire::SwarmRequestData& request, const Peer& peer) const;
  void publish_soon(Swarm& swarm);
  void publish(Swarm& swarm);
  void answer(const Swarm& swarm, Member& member) const;

  EventLoop& loop_;
  const StoreTable& stores_;
  std::string signer_;
  Deadline busy_until_ = Deadline::min();  // The pool.
  std::map<Key, Swarm> swarms_;
  std::map<Id, size_t> memberships_;  // By grant.
};

}  // namespace stokefs
