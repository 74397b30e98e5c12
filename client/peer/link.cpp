#include "client/peer/link.h"

#include "core/log.h"

namespace stokefs::peer {
namespace {

constexpr Duration kWatchPeriod = 50ms;
constexpr Duration kOwnStall = 250ms;  // After a longer gap, this process may be the one to blame.

// A peer that waits for a busy store is as silent as one that has stopped, but it answers pings.
constexpr Duration kPingAfter = 100ms;
constexpr Duration kPingPatience = 500ms;

constexpr Duration kProbeAfter = 1s;
constexpr Duration kProbeAfterWhileDelivering = 4s;
constexpr Duration kPromptProbe = 250ms;

constexpr Duration kPeerTrialPatience = 4s;
constexpr Duration kLongestSuspension = 300s;

}  // namespace

Link::Link(Network& network, Member member)
    : network_(network),
      member_(std::move(member)),
      suspensions_(1s, kLongestSuspension),
      timer_(network.transports.loop()) {}

RpcClient& Link::client() {
  if (!client_) {
    client_ = std::make_unique<RpcClient>(network_.transports.loop(), network_.credential,
                                          "the peer", [this] { return route(); });
  }
  LoopPool& loops = network_.transports.loops();
  if (client_->is_connected() && !is_on_rdma_) {
    size_t turn = network_.turn;
    const size_t loop = loops.next(turn);
    if (std::exchange(placed_among_, loops.size()) != loops.size()) {
      network_.turn = turn;
      client_->move_to(loops.loop(loop));
    }
  }
  return *client_;
}

Result<RpcClient::Route> Link::route() {
  Address address = TRY(Address::parse(member_.address));
  const bool needs_rdma = network_.transports.choice() == TransportChoice::rdma;
  is_on_rdma_ = network_.rdma && member_.rdma_port != 0 && (needs_rdma || !avoids_rdma_);
  placed_among_ = 1;
  if (is_on_rdma_) {
    address.port = member_.rdma_port;
    return RpcClient::Route{network_.rdma.get(), address};
  }
  if (needs_rdma) {
    return fail(Errc::unavailable, "it cannot be reached over RDMA, and --transport is rdma");
  }
  return RpcClient::Route{&network_.transports.tcp(), address};
}

uint64_t Link::begin(Call call) {
  open_.emplace(++last_call_, std::move(call));
  keep_watching();
  return last_call_;
}

// False if the call has been failed already.
bool Link::end(uint64_t number, const Result<void>& outcome) {
  if (open_.erase(number) == 0) {
    return false;
  }
  if (outcome) {
    heard_ = delivered_ = Clock::now();
  } else if (outcome.error().code == Errc::busy) {
    heard_ = Clock::now();
  } else if (outcome.error().code != Errc::timed_out) {
    suspend(outcome.error().message);
  }
  return true;
}

void Link::greet() {
  if (!client_ && !is_suspended_) {
    ping();
    keep_watching();
  }
}

void Link::keep_watching() {
  if (!timer_.running() && (!open_.empty() || pinged_)) {
    watched_ = Clock::now();
    timer_.start(kWatchPeriod, [this] { watch(); });
  }
}

void Link::watch() {
  const Deadline now = Clock::now();
  if (now - watched_ > kOwnStall) {
    heard_ = now;
    next_probe_ = std::max(next_probe_, now + kPingPatience);
  }
  if (const std::string breakage(client_->breakage()); !breakage.empty()) {
    avoids_rdma_ = is_on_rdma_;
    suspend(breakage);
    return;
  }
  if (pinged_ && now - std::max(*pinged_, heard_) > kPingPatience) {
    suspend("it does not answer");
    return;
  }
  if (!open_.empty()) {
    const Call& oldest = open_.begin()->second;
    if (!pinged_ && now - std::max(oldest.began, heard_) > kPingAfter) {
      ping();
    }
    const bool delivers = now - delivered_ < kProbeAfter;
    if (now - oldest.began > (delivers ? kProbeAfterWhileDelivering : kProbeAfter) &&
        now >= next_probe_) {
      probe_oldest();
    }
  }
  keep_watching();
}

void Link::ping() {
  pinged_ = Clock::now();
  client().call(kPing, {.member = member_.id}, Deadline::max(), [this](const auto& reply) {
    pinged_.reset();
    heard_ = Clock::now();
    if (!reply) {
      suspend(reply.error().message);
    }
  });
}

void Link::probe_oldest() {
  next_probe_ = Deadline::max();
  const auto [oldest, call] = *open_.begin();
  call.probe(
      lifetime_.guard([this, number = oldest, began = Clock::now()](const Result<void>& answered) {
        const Deadline now = Clock::now();
        next_probe_ = now + (answered ? kProbeAfter : kPromptProbe);
        if (answered && now - began < kPromptProbe && open_.contains(number)) {
          suspend("it is slower than the servers");
        }
      }));
}

void Link::suspend(std::string_view reason) {
  if (std::exchange(is_suspended_, true)) {
    return;
  }
  log::info("doing without the peer at {} for now: {}", member_.address, reason);
  if (Clock::now() - resumed_ > kLongestSuspension) {
    suspensions_.reset();
  }
  try_again_later();
  fail_calls();
}

void Link::fail_calls() {
  for (const auto& [number, call] : std::exchange(open_, {})) {
    call.fail(fail(Errc::unavailable, "the peer at {} has failed", member_.address));
  }
}

// This may be inside a callback of the client's, which must not destroy it.
void Link::try_again_later() {
  timer_.start(0s, [this] {
    client_.reset();
    pinged_.reset();
    timer_.start(suspensions_.next(), [this] {
      client().call(kPing, {.member = member_.id}, Clock::now() + kPeerTrialPatience,
                    [this](const auto& reply) {
                      if (reply) {
                        is_suspended_ = false;
                        resumed_ = Clock::now();
                      } else {
                        avoids_rdma_ = is_on_rdma_;
                        try_again_later();
                      }
                    });
    });
  });
}

}  // namespace stokefs::peer
