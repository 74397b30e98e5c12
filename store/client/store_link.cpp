#include "store/client/store_link.h"

#include <algorithm>

#include "core/log.h"
#include "meta/protocol/planned_blob.h"
#include "store/protocol/protocol.h"

namespace stokefs {
namespace {

constexpr Duration kFailingSilence = 1s;
constexpr int kSlowTimeFactor = 4;
constexpr Duration kMaxSlowTime = 2s;
constexpr int kLatencyMemory = 8;  // Calls.
constexpr Duration kTrialPatience = 4s;

// So many keep up with one SSD, and each costs the store connections.
constexpr size_t kMaxLoopsPerStore = 4;

}  // namespace

StoreLink::StoreLink(Transports& transports, Credential credential, const Id& store)
    : transports_(transports),
      credential_(std::move(credential)),
      info_{.id = store},
      next_trial_(transports.loop()) {}

void StoreLink::update(const wire::StoreInfoData& info) {
  const bool moved = std::tie(info.address, info.rdma_port, info.rdma_only) !=
                     std::tie(info_.address, info_.rdma_port, info_.rdma_only);
  info_ = info;
  if (moved) {
    rdma_has_failed_ = false;
    next_trial_.cancel();
    rdma_trial_.reset();
    reconnect();
  }
}

void StoreLink::open_to(const wire::LoaderData& loader) {
  if (const auto key = Key::from_hex(loader.key); key && info_.address.empty()) {
    credential_ = {.key = *key, .encrypts = credential_.encrypts};
    info_.address = loader.address;
  }
}

void StoreLink::reconnect() {
  for (const auto& [name, each] : connections_) {
    each.client->reconnect();
  }
}

// RDMA stays on the first loop, since the card does its work.
size_t StoreLink::choose_loop(Lane lane, uint64_t bytes) {
  if (bytes < kLeastSharedBytes || uses_rdma()) {
    return 0;
  }
  LoopPool& loops = transports_.loops();
  size_t loop = loops.next(turn_);
  if (loops.size() > kMaxLoopsPerStore) {
    loop = (info_.id.low + (turn_ % kMaxLoopsPerStore)) % loops.size();
  }
  // The store may have no room for a further connection.
  const auto known = connections_.find({loop, lane});
  return known != connections_.end() && !known->second.client->breakage().empty() ? 0 : loop;
}

RpcClient& StoreLink::connection(Lane lane, uint64_t bytes) {
  const size_t loop = choose_loop(lane, bytes);
  Connection& chosen = connections_[{loop, lane}];
  if (!chosen.client) {
    chosen.loop = loop;
    chosen.client = std::make_unique<RpcClient>(transports_.loop(), credential_, "the store",
                                                [this, &chosen] { return next_route(chosen); });
  }
  return *chosen.client;
}

std::unique_ptr<RpcClient> StoreLink::connect_over_rdma() {
  return std::make_unique<RpcClient>(transports_.loop(), credential_, "the store",
                                     [this] { return route(true); });
}

bool StoreLink::uses_rdma() {
  if (is_loader(info_.id)) {
    return false;
  }
  return info_.rdma_only || transports_.choice() == TransportChoice::rdma ||
         (info_.rdma_port != 0 && !rdma_has_failed_ && transports_.rdma());
}

Result<RpcClient::Route> StoreLink::next_route(Connection& connection) {
  if (const auto reason = connection.client->breakage(); connection.is_on_rdma && !reason.empty()) {
    leave_rdma(reason);
  }
  connection.is_on_rdma = uses_rdma();
  RpcClient::Route found = TRY(route(connection.is_on_rdma));
  found.io_loop = &transports_.loops().loop(connection.loop);
  return found;
}

bool StoreLink::is_on_rdma(Lane lane) const {
  const auto found = connections_.find({0, lane});
  return found != connections_.end() && found->second.is_on_rdma;
}

Result<RpcClient::Route> StoreLink::route(bool over_rdma) {
  if (info_.address.empty()) {
    return fail(Errc::unavailable, "it has no address");
  }
  Address address = TRY(Address::parse(info_.address));
  if (!over_rdma) {
    return RpcClient::Route{&transports_.tcp(), address};
  }
  if (info_.rdma_port == 0) {
    return fail(Errc::unavailable, "{} has no RDMA, and --transport is rdma", info_.address);
  }
  const auto rdma = transports_.rdma();
  if (!rdma) {
    return fail(Errc::unavailable, "{} serves RDMA alone, and {}", info_.address,
                rdma.error().message);
  }
  address.port = info_.rdma_port;
  return RpcClient::Route{*rdma, address};
}

void StoreLink::leave_rdma(std::string_view reason) {
  const bool has_choice = !info_.rdma_only && transports_.choice() != TransportChoice::rdma;
  if (has_choice && !std::exchange(rdma_has_failed_, true)) {
    log::warning("using TCP for the store at {}: {}", info_.address, reason);
    // A link can pass every trial and still fail under load.
    if (Clock::now() - rdma_resumed_ >= kMaxTrialPause) {
      trial_backoff_.reset();
    }
    try_rdma_later();
  }
}

// On a connection of its own, so that no reader waits for the outcome.
void StoreLink::try_rdma_later() {
  next_trial_.start(trial_backoff_.next(), [this] {
    rdma_trial_ = connect_over_rdma();
    rdma_trial_->call(store_rpc::kSample, {.store = info_.id}, Clock::now() + kTrialPatience,
                      [this](const auto& reply) {
                        if (!reply) {
                          try_rdma_later();
                          return;
                        }
                        log::info("using RDMA again for the store at {}", info_.address);
                        rdma_has_failed_ = false;
                        rdma_resumed_ = Clock::now();
                        rdma_trial_->reconnect();  // With no call, that just closes it.
                        reconnect();
                      });
  });
}

StoreLink::OpenCalls::iterator StoreLink::begin(Lane lane, uint64_t bytes) {
  const Deadline now = Clock::now();
  last_progress_ = open_.empty() ? now : last_progress_;
  busy_since_ = open_.empty() ? now : busy_since_;
  open_bytes_ += bytes;
  return open_.insert(open_.end(), {lane, bytes, now});
}

void StoreLink::end(OpenCalls::iterator call, bool was_answered) {
  const Deadline now = Clock::now();
  const Duration took = now - call->sent;
  if (call->sent <= outrun_call_) {
    slow_until_ = now + std::min(kSlowTimeFactor * took, kMaxSlowTime);
  } else if (was_answered && call->bytes > 0) {
    Duration& usual = latencies_.at(static_cast<size_t>(call->lane));
    usual += (std::min(took, kFailingSilence) - usual) / kLatencyMemory;
  }
  last_progress_ = was_answered ? now : last_progress_;
  open_bytes_ -= call->bytes;
  counts_.bytes += was_answered ? call->bytes : 0;
  counts_.busy += now - std::exchange(busy_since_, now);
  open_.erase(call);
}

StoreLink::Counts StoreLink::counts() const {
  return {counts_.bytes, counts_.busy + (open_.empty() ? Duration() : Clock::now() - busy_since_)};
}

void StoreLink::on_outrun(Deadline asked) {
  outrun_call_ = std::max(outrun_call_, asked);
}

Duration StoreLink::silence() const {
  return open_.empty() ? Duration() : Clock::now() - last_progress_;
}

bool StoreLink::is_broken() const {
  return std::ranges::any_of(
      connections_, [](const auto& each) { return !each.second.client->breakage().empty(); });
}

StoreLink::Condition StoreLink::condition() const {
  if (silence() > kFailingSilence || is_broken()) {
    return Condition::failing;
  }
  if (!info_.up) {
    return Condition::down;
  }
  const bool is_behind = !open_.empty() && open_.front().sent <= outrun_call_;
  return is_behind || Clock::now() < slow_until_ ? Condition::slow : Condition::well;
}

Duration StoreLink::latency(Lane lane) const {
  const Duration oldest = open_.empty() ? Duration() : Clock::now() - open_.front().sent;
  return std::max(oldest, latencies_.at(static_cast<size_t>(lane)));
}

double StoreLink::backlog(double more_bytes) const {
  const uint64_t speed = info_.speed_bytes_per_s > 0 ? info_.speed_bytes_per_s : kGiB;
  return (static_cast<double>(open_bytes_) + more_bytes) / static_cast<double>(speed);
}

}  // namespace stokefs
