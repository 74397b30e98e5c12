#include "meta/server/swarm_table.h"

namespace stokefs {
namespace {

constexpr size_t kMaxSwarmMembers = 2048;  // Each gets the whole list at each change.
constexpr size_t kMaxMembershipsPerGrant = 65536;
constexpr size_t kMaxMemberAddressBytes = 80;
constexpr Duration kTimeToAskAgain = 3s;
constexpr Duration kLeastBusyTime = 2s;  // Each change costs a reply to every member.

// Changes wait for each other, so that mounts that start together all get the same list.
constexpr Duration kLeastPublicationPause = 20ms;
constexpr Duration kPublicationPausePerMember = 250us;

}  // namespace

SwarmTable::Key SwarmTable::place_of(const wire::SwarmRequestData& request,
                                     const Peer& peer) const {
  Key key{peer.grant, peer.slurm_job(), request.scope};
  for (auto swarm = swarms_.find(key); swarm != swarms_.end(); swarm = swarms_.find(key)) {
    const auto& members = swarm->second.members;
    if (members.size() < kMaxSwarmMembers || members.contains(request.member->id)) {
      break;
    }
    ++key.part;
  }
  return key;
}

void SwarmTable::join(const wire::SwarmRequestData& request,
                      const std::shared_ptr<Exchange>& exchange) {
  const wire::MemberData info = request.member ? *request.member : wire::MemberData();
  if (info.address.size() > kMaxMemberAddressBytes || !Address::parse(info.address)) {
    exchange->refuse(fail(Errc::invalid, "a swarm's member needs an address"));
    return;
  }
  const Key key = place_of(request, exchange->peer());
  Swarm& swarm = swarms_.try_emplace(key, loop_).first->second;
  const bool is_new = !swarm.members.contains(info.id);
  if (is_new && memberships_[key.grant] >= kMaxMembershipsPerGrant) {
    exchange->refuse(fail(Errc::busy, "the grant's mounts are in too many swarms"));
    return;
  }
  memberships_[key.grant] += is_new ? 1 : 0;
  Member& member = swarm.members[info.id];
  if (is_new || encode(member.info) != encode(info)) {
    publish_soon(swarm);
  }
  member = {info, request.known, exchange, Clock::now(), member.was_told_busy};
  if (!swarm.publication.running() && member.known != swarm.revision) {
    answer(swarm, member);
  }
}

void SwarmTable::publish_soon(Swarm& swarm) {
  if (swarm.publication.running()) {
    return;
  }
  const Duration pause = kLeastPublicationPause +
                         (kPublicationPausePerMember * static_cast<int>(swarm.members.size()));
  const Duration left = swarm.revision.empty() ? 0s : swarm.published + pause - Clock::now();
  swarm.publication.start(std::max(left, Duration()), [this, &swarm] { publish(swarm); });
}

void SwarmTable::publish(Swarm& swarm) {
  wire::MembersData list;
  for (const auto& [id, member] : swarm.members) {
    list.members.push_back(member.info);
  }
  swarm.list = Buffer::copy_of(bytes_of(encode(list)));
  swarm.revision = Id::random();
  swarm.published = Clock::now();
  for (auto& [id, member] : swarm.members) {
    if (member.waiting) {
      answer(swarm, member);
    }
  }
}

void SwarmTable::answer(const Swarm& swarm, Member& member) const {
  const wire::SwarmReplyData reply{.revision = swarm.revision,
                                   .spare_bytes_per_s = stores_.spare_bytes_per_s(),
                                   .is_pool_busy = Clock::now() < busy_until_,
                                   .signer = signer_};
  member.was_told_busy = reply.is_pool_busy;
  member.heard = Clock::now();
  std::exchange(member.waiting, nullptr)
      ->reply(Result(reply), {member.known == swarm.revision ? Buffer() : swarm.list});
}

void SwarmTable::disband(const Id& grant) {
  for (const auto& [key, swarm] : swarms_) {
    for (const auto& [id, member] : swarm.members) {
      if (key.grant == grant && member.waiting) {
        member.waiting->refuse(meta_rpc::revoked());
      }
    }
  }
  std::erase_if(swarms_, [&](const auto& each) { return each.first.grant == grant; });
  memberships_.erase(grant);
}

void SwarmTable::tick() {
  const Deadline now = Clock::now();
  if (stores_.is_busy()) {
    busy_until_ = now + kLeastBusyTime;
  }
  const bool is_pool_busy = now < busy_until_;
  for (auto& [key, swarm] : swarms_) {
    const size_t gone = std::erase_if(swarm.members, [now](const auto& each) {
      const Member& member = each.second;
      return member.waiting ? member.waiting->is_abandoned() : now - member.heard > kTimeToAskAgain;
    });
    if (gone > 0) {
      memberships_[key.grant] -= gone;
      publish_soon(swarm);
    }
    for (auto& [id, member] : swarm.members) {
      const bool is_due =
          now - member.heard >= meta_rpc::kLongestWatch || member.was_told_busy != is_pool_busy;
      if (member.waiting && is_due && !swarm.publication.running()) {
        answer(swarm, member);
      }
    }
  }
  std::erase_if(swarms_, [](const auto& each) { return each.second.members.empty(); });
  std::erase_if(memberships_, [](const auto& each) { return each.second == 0; });
}

size_t SwarmTable::member_count() const {
  size_t total = 0;
  for (const auto& [grant, count] : memberships_) {
    total += count;
  }
  return total;
}

}  // namespace stokefs
