#include "client/peer/membership.h"

namespace stokefs::peer {
namespace {

constexpr Duration kLongestJoining = 1s;

// A mount that is cut off from the service must stop sharing, since its grant may have been
// revoked.
constexpr Duration kVouchedTime = 3 * meta_rpc::kLongestWatch;

}  // namespace

Membership::Membership(Clients& clients, const Id& scope, Context context)
    : meta_(clients.meta()),
      scope_(scope),
      context_(std::move(context)),
      joining_(clients.loop()),
      renewal_(clients.loop()) {
  if (meta_.breakage().empty()) {
    joining_.start(kLongestJoining, [this] { end_joining(); });
  }
  renewal_.start(0s, [this] { renew(); });
}

void Membership::renew() {
  context_.describe(lifetime_.guard([this](const Result<Member>& self) {
    if (!self) {
      take({}, self.error());
      return;
    }
    wire::SwarmRequestData request;
    request.scope = scope_;
    request.member = std::make_unique<Member>(*self);
    request.known = revision_;
    meta_.call(meta_rpc::kJoinSwarm, request, Clock::now() + kVouchedTime,
               lifetime_.guard([this, self](const auto& reply) { take(*self, reply); }));
  }));
}

void Membership::take(const Member& self, const Result<Reply<wire::SwarmReplyData>>& reply) {
  const Id before = revision_;
  const Result<void> adopted = reply ? adopt(self, *reply) : reply.error();
  if (!adopted) {
    revision_ = {};
    swarm_.reset();
  }
  renewal_.start(adopted ? 0s : meta_rpc::kLongestWatch, [this] { renew(); });
  if (revision_ != before) {
    context_.on_change();
  }
  end_joining();
}

Result<void> Membership::adopt(const Member& self, const Reply<wire::SwarmReplyData>& reply) {
  if (revision_ != reply.body.revision) {
    revision_ = reply.body.revision;
    auto others =
        TRY(decode<wire::MembersData>(std::string(text_of(reply.payload.bytes())))).members;
    // Another host's loopback address would lead to this host.
    const bool is_on_loopback = TRY(Address::parse(self.address)).is_loopback();
    std::erase_if(others, [&](const Member& other) {
      const auto address = Address::parse(other.address);
      return other.id == self.id || !address || (address->is_loopback() && !is_on_loopback);
    });
    swarm_ = others.empty()
                 ? nullptr
                 : std::make_shared<Swarm>(self, std::move(others), context_.most_owners);
  }
  is_pool_busy_ = reply.body.is_pool_busy;
  signer_ = reply.body.signer;
  policy.on_swarm(swarm_ ? swarm_->others().size() + 1 : 1, reply.body.spare_bytes_per_s);
  return {};
}

void Membership::end_joining() {
  joining_.cancel();
  for (const Action& action : std::exchange(waiting_, {})) {
    action();
  }
}

}  // namespace stokefs::peer
