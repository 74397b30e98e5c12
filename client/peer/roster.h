// The swarms that a mount is in. It joins one when it first needs to, and leaves when it has
// neither read nor served it for a while. Belongs to its clients' loop.
#pragma once

#include "client/peer/membership.h"

namespace stokefs::peer {

using Swarms = std::map<Id, std::shared_ptr<const Swarm>>;  // By scope.

class Roster {
 public:
  Roster(Clients& clients, Peer identity, Membership::Context context)
      : clients_(clients), identity_(std::move(identity)), context_(std::move(context)) {}

  // Each counts as a use, and what it gives lasts until the next leave_idle().
  Membership* join(const Id& scope);         // Null if the mount is in too many.
  Membership* find_shared(const Id& scope);  // Null unless it has a swarm.

  // Tells whether peers may be served. One may hear of this mount before this one hears of it.
  void check_membership(const Id& scope, const Callback<void>& done);

  void leave_idle();

  [[nodiscard]] Swarms swarms() const;
  [[nodiscard]] bool has_shared_since(Deadline time) const;

 private:
  Membership* find(const Id& scope);

  Clients& clients_;
  Peer identity_;
  Membership::Context context_;
  std::map<Id, Membership> memberships_;
};

}  // namespace stokefs::peer
