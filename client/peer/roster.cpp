#include "client/peer/roster.h"

#include <algorithm>

#include "client/disk_cache/cache_directory.h"

namespace stokefs::peer {
namespace {

constexpr size_t kMaxSwarms = 32;  // Each keeps a call waiting at the metadata service.

}  // namespace

Membership* Roster::join(const Id& scope) {
  if (memberships_.size() >= kMaxSwarms && !memberships_.contains(scope)) {
    return nullptr;
  }
  Membership& membership = memberships_.try_emplace(scope, clients_, scope, context_).first->second;
  membership.last_used = Clock::now();
  return &membership;
}

Membership* Roster::find(const Id& scope) {
  const auto found = memberships_.find(scope);
  if (found == memberships_.end() || identity_.has_expired()) {
    return nullptr;
  }
  found->second.last_used = Clock::now();
  return &found->second;
}

Membership* Roster::find_shared(const Id& scope) {
  Membership* membership = find(scope);
  return membership != nullptr && membership->swarm() != nullptr ? membership : nullptr;
}

void Roster::check_membership(const Id& scope, const Callback<void>& done) {
  Membership* membership = find(scope);
  if (membership != nullptr && membership->is_joining()) {
    membership->when_joined([this, scope, done] { check_membership(scope, done); });
  } else if (membership != nullptr && membership->is_vouched_for()) {
    done({});
  } else {
    done(fail(Errc::busy, "it does not share that"));
  }
}

void Roster::leave_idle() {
  const Deadline long_ago = Clock::now() - CacheDirectory::kInUseTime;
  if (std::erase_if(memberships_, [&](const auto& each) {
        return !each.second.is_held && each.second.last_used < long_ago;
      }) > 0) {
    context_.on_change();
  }
}

Swarms Roster::swarms() const {
  Swarms found;
  for (const auto& [scope, membership] : memberships_) {
    if (membership.swarm()) {
      found[scope] = membership.swarm();
    }
  }
  return found;
}

bool Roster::has_shared_since(Deadline time) const {
  return std::ranges::any_of(
      memberships_, [time](const auto& each) { return each.second.policy.has_shared_since(time); });
}

}  // namespace stokefs::peer
