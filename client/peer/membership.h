// Keeps a mount in the swarm of one version or volume, and knows who else is there. Belongs to its
// clients' loop.
#pragma once

#include "client/clients.h"
#include "client/peer/sharing_policy.h"
#include "client/peer/swarm.h"
#include "core/process.h"

namespace stokefs::peer {

class Membership {
 public:
  struct Context {
    std::function<void(Callback<Member>)> describe;  // This mount, once it listens.
    Action on_change;
    size_t most_owners = 0;  // As for a Swarm.
  };

  Membership(Clients& clients, const Id& scope, Context context);

  // For a short while at first, reads do better to wait for the answer.
  [[nodiscard]] bool is_joining() const { return joining_.running(); }
  void when_joined(Action action) { waiting_.push_back(std::move(action)); }

  // Whether the metadata service has lately confirmed the mount's right to be here.
  [[nodiscard]] bool is_vouched_for() const { return !revision_.empty(); }

  // Null without that, and while it knows of no other member.
  [[nodiscard]] const std::shared_ptr<const Swarm>& swarm() const { return swarm_; }

  [[nodiscard]] bool is_pool_busy() const { return is_pool_busy_; }
  [[nodiscard]] const std::string& signer() const { return signer_; }  // The servers' public key.

  SharingPolicy policy{are_all_cores_busy};
  Deadline last_used = Clock::now();
  bool is_held = false;  // However long it goes unused.

 private:
  void renew();
  void take(const Member& self, const Result<Reply<wire::SwarmReplyData>>& reply);
  Result<void> adopt(const Member& self, const Reply<wire::SwarmReplyData>& reply);
  void end_joining();

  MetaClient& meta_;
  Id scope_;
  Context context_;
  Id revision_;
  std::shared_ptr<const Swarm> swarm_;
  bool is_pool_busy_ = false;
  std::string signer_;
  std::vector<Action> waiting_;
  Timer joining_;
  Timer renewal_;
  Lifetime lifetime_;
};

}  // namespace stokefs::peer
