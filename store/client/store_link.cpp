#include "store/client/store_link.h"

#include <algorithm>

#include "core/log.h"
#include "meta/protocol/planned_blob.h"

namespace stokefs {
namespace {

constexpr Duration kFailingSilence = 1s;
constexpr int kSlowTimeFactor = 4;
constexpr Duration kMaxSlowTime = 2s;
constexpr int kLatencyMemory = 8;  // Calls.

// A reader waits no longer for RDMA to connect, if TCP would do meanwhile.
constexpr Duration kRdmaConnectTime = 3s;

// So many keep up with one SSD, and each costs the store connections.
constexpr size_t kMaxLoopsPerStore = 4;

}  // namespace

StoreLink::StoreLink(Transports& transports, Credential credential, const Id& store)
    : transports_(transports),
      credential_(std::move(credential)),
      info_{.id = store},
      paths_(transports.loop(),
             {.connect = std::bind_front(&StoreLink::connect_to_card, this),
              .is_connected = std::bind_front(&StoreLink::is_connected_to_card, this),
              .on_first = [this] {
                log::info("using RDMA for the store at {}", info_.address);
                reconnect();
              }}) {}

void StoreLink::update(const wire::StoreInfoData& info) {
  const bool moved = std::tie(info.address, info.rdma_port, info.rdma_only, info.rdma_hosts) !=
                     std::tie(info_.address, info_.rdma_port, info_.rdma_only, info_.rdma_hosts);
  info_ = info;
  if (moved) {
    paths_.reset(info_);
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

size_t StoreLink::choose_turn(Lane lane, uint64_t bytes) {
  if (bytes < kLeastSharedBytes) {
    return 0;
  }
  if (uses_rdma()) {
    const size_t most = transports_.has_rdma_to_spare() ? kMaxLoopsPerStore : 1;
    return turn_++ % std::clamp<size_t>(paths_.usable_count(), 1, most);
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
  const size_t turn = choose_turn(lane, bytes);
  Connection& chosen = connections_[{turn, lane}];
  if (!chosen.client) {
    chosen.turn = turn;
    chosen.client = std::make_unique<RpcClient>(transports_.loop(), credential_, "the store",
                                                [this, &chosen] { return next_route(chosen); });
  }
  return *chosen.client;
}

std::unique_ptr<RpcClient> StoreLink::connect_over_rdma() {
  return std::make_unique<RpcClient>(transports_.loop(), credential_, "the store",
                                     [this] { return rdma_route(paths_.choose(0)); });
}

std::unique_ptr<RpcClient> StoreLink::connect_to_card(const std::string& host) {
  return std::make_unique<RpcClient>(transports_.loop(), credential_, "the store",
                                     [this, host] { return rdma_route(host); });
}

bool StoreLink::is_connected_to_card(const std::string& host) const {
  return std::ranges::any_of(connections_, [&](const auto& each) {
    return each.second.rdma_host == host && each.second.client->is_connected();
  });
}

bool StoreLink::has_choice() const {
  return !info_.rdma_only && transports_.choice() != TransportChoice::rdma;
}

bool StoreLink::uses_rdma() {
  return !is_loader(info_.id) &&
         (!has_choice() || (paths_.usable_count() > 0 && transports_.rdma()));
}

// RDMA stays on the first loop, since the card does its work.
Result<RpcClient::Route> StoreLink::next_route(Connection& connection) {
  const std::string_view reason = connection.client->breakage();
  if (const std::string host = std::exchange(connection.rdma_host, {});
      !host.empty() && !reason.empty()) {
    const bool had_any = paths_.usable_count() > 0;
    paths_.fail(host, reason);
    if (had_any && paths_.usable_count() == 0 && has_choice()) {
      log::warning("using TCP for the store at {}: {}", info_.address, reason);
    }
  }
  if (info_.address.empty()) {
    return fail(Errc::unavailable, "it has no address");
  }
  if (!uses_rdma()) {
    LoopPool& loops = transports_.loops();
    return RpcClient::Route{&transports_.tcp(), TRY(Address::parse(info_.address)),
                            &loops.loop(connection.turn % loops.size())};
  }
  connection.rdma_host = paths_.choose(connection.turn);
  RpcClient::Route route = TRY(rdma_route(connection.rdma_host));
  route.connect_time = has_choice() ? kRdmaConnectTime : 0s;
  route.idle_time = rdma::kIdleTime;
  return route;
}

bool StoreLink::is_on_rdma(Lane lane) const {
  const auto first = std::ranges::find_if(
      connections_, [lane](const auto& each) { return each.first.second == lane; });
  return first != connections_.end() && !first->second.rdma_host.empty();
}

Result<RpcClient::Route> StoreLink::rdma_route(const std::string& host) {
  if (host.empty()) {
    return fail(Errc::unavailable, "{} has no RDMA, and --transport is rdma", info_.address);
  }
  const auto rdma = transports_.rdma();
  if (!rdma) {
    return fail(Errc::unavailable, "{} serves RDMA alone, and {}", info_.address,
                rdma.error().message);
  }
  return RpcClient::Route{*rdma, {host, info_.rdma_port}};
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
