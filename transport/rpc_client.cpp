#include "transport/rpc_client.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr Duration kTick = 100ms;
constexpr Duration kLeastStop = 2s;
constexpr Backoff kReconnectPauses(10ms, 500ms);

// A connection that stays silent with calls waiting may lead to a host that is gone. The limit
// doubles each time it is hit, so that a server that is merely slow gets to finish.
constexpr Backoff kSilenceLimits(15s, 240s);

// These hold where another server could take over.
constexpr Duration kPingAfter = 400ms;
constexpr Backoff kShortSilenceLimits(1200ms, 15s);
constexpr Duration kLongestPauseAmongAlternatives = 200ms;
constexpr Duration kLeastPatienceToExtend = 4s;
constexpr Duration kTakeoverPatience = 15s;

}  // namespace

RpcClient::RpcClient(EventLoop& loop, Credential credential, std::string server, Locate locate)
    : loop_(loop),
      credential_(std::move(credential)),
      server_(std::move(server)),
      locate_(std::move(locate)),
      silence_limit_(kSilenceLimits),
      short_silence_limit_(kShortSilenceLimits),
      backoff_(kReconnectPauses),
      retry_(loop),
      tick_(loop),
      idle_(loop) {}

void RpcClient::start(Message request, Deadline deadline, Callback<Message> done) {
  if (calls_.empty()) {
    waiting_since_ = Clock::now();
  }
  if (has_alternatives_ && deadline >= Clock::now() + kLeastPatienceToExtend) {
    deadline = std::max(deadline, Clock::now() + kTakeoverPatience);
  }
  request.call = ++last_call_;
  Call& call = calls_[last_call_] = {std::move(request), deadline, std::move(done)};
  if (!tick_.running()) {
    tick_.start(kTick, [this] { tick(); });
  }
  if (channel_ && !handshake_) {
    call.sent = true;
    channel_->send(call.request);
  } else if (!channel_ && !retry_.running()) {
    retry_.start(0s, [this] { connect(); });
  }
}

void RpcClient::reconnect() {
  backoff_.reset();
  on_broken(fail(Errc::unavailable, "it has moved"));
  is_broken_ = false;
}

void RpcClient::connect() {
  const auto route = locate_();
  if (!route) {
    on_broken(route.error());
    return;
  }
  route_ = *route;
  was_served_ = false;
  last_ending_ = Error(Errc::unavailable);
  waiting_since_ = Clock::now();
  channel_ = route->transport->connect(route->address);
  if (credential_.encrypts) {
    channel_->encrypt(credential_, Side::client);
  }
  channel_->start({.message = [this](Message message) { on_message(std::move(message)); },
                   .closed = [this](const Error& error) { on_broken(error); }});
  channel_->send(handshake_.emplace(credential_).hello());
}

void RpcClient::on_handshake(ClientHandshake& handshake, const Message& message) {
  auto answer = handshake.accept(message);
  if (!answer) {
    on_broken(answer.error());
  } else if (auto& next = *answer) {
    channel_->send(std::move(*next));
  } else {
    handshake_.reset();
    was_accepted_ = true;
    is_broken_ = false;
    trouble_.clear();
    channel_->set_limits(kMessageLimits);
    if (route_ && route_->io_loop != nullptr) {
      channel_->move_to(*route_->io_loop);
    }
    send_unsent();
  }
}

void RpcClient::on_message(Message message) {
  if (handshake_) {
    on_handshake(*handshake_, message);
    return;
  }
  silence_limit_.reset();
  short_silence_limit_.reset();
  const auto call = calls_.find(message.call);
  if (call == calls_.end()) {
    return;  // Its deadline has passed, or it was a ping.
  }
  const Error error = message.kind == kind::kReply ? Error() : decode_error(message.body);
  if (error.code == Errc::not_leader) {
    call->second.sent = false;
    on_redirected(error);
    return;
  }
  was_served_ = true;
  if (!retry_.running()) {
    backoff_.reset();
  }
  if (message.kind == kind::kReply) {
    trouble_.clear();
    calls_.extract(call).mapped().done(std::move(message));
    return;
  }
  if (error.code == Errc::unavailable) {
    trouble_ = error.message;
    call->second.sent = false;  // The next tick repeats it.
  } else {
    calls_.extract(call).mapped().done(
        error.code == Errc::unsupported ? error.within("cannot use " + where()) : error);
  }
}

// It stays a moment, since a server that does not lead may still answer some calls.
void RpcClient::on_redirected(const Error& redirection) {
  has_alternatives_ = true;
  last_ending_ = redirection;
  trouble_ = redirection.message.empty() ? "it is a standby, and knows of no leader"
                                         : "it is a standby of " + redirection.message;
  if (retry_.running()) {
    return;
  }
  retry_.start(with_jitter(std::min(backoff_.next(), kLongestPauseAmongAlternatives)),
               [this, redirection, trouble = trouble_] {
                 on_broken(redirection);
                 trouble_ = trouble;
                 if (!calls_.empty()) {
                   retry_.start(0s, [this] { connect(); });
                 }
               });
}

void RpcClient::on_broken(const Error& error) {
  last_ending_ = error;
  retry_.cancel();
  channel_.reset();
  handshake_.reset();
  trouble_ = error.message;
  is_broken_ = !calls_.empty();
  for (auto& [number, call] : calls_) {
    call.sent = false;
  }
  if (!calls_.empty()) {
    const Duration longest = has_alternatives_ ? kLongestPauseAmongAlternatives : Duration::max();
    retry_.start(with_jitter(std::min(backoff_.next(), longest)), [this] { connect(); });
  }
  // Where the key has worked, a refusal comes from a stranger at the server's old address.
  if (!was_accepted_ && (error.code == Errc::denied || error.code == Errc::unsupported)) {
    retry_.cancel();
    const Error refusal = error.within("cannot use " + where());
    fail_calls(Deadline::max(),
               error.code == Errc::denied
                   ? refusal.with_remedy("Use a current cluster.toml or grant of that cluster.")
                   : refusal.with_remedy("Run the same release of StokeFS on both ends."));
  }
}

void RpcClient::send_unsent() {
  for (auto& [number, call] : calls_) {
    if (!std::exchange(call.sent, true)) {
      channel_->send(call.request);
    }
  }
}

void RpcClient::make_up_for_stop(Deadline now) {
  const Deadline before = std::exchange(ticked_, now);
  if (now - before < kLeastStop) {
    return;
  }
  waiting_since_ = now;
  for (auto& [number, call] : calls_) {
    const Duration lost = now - std::max(before, call.began);
    if (lost >= kLeastStop && call.deadline < Deadline::max() - lost) {
      call.deadline += lost;
    }
  }
}

void RpcClient::check_silence(Deadline now) {
  const Deadline since = std::max(waiting_since_, channel_->last_received());
  Backoff& limit = has_alternatives_ ? short_silence_limit_ : silence_limit_;
  const bool is_slow_to_connect =
      handshake_ && route_ && route_->connect_time > 0s && now - since > route_->connect_time;
  if (now - since > limit.peek() || is_slow_to_connect) {
    limit.next();
    on_broken(fail(Errc::timed_out, "it is silent"));
  } else if (has_alternatives_ && !handshake_ && now - since > kPingAfter && pinged_ < since) {
    pinged_ = now;
    channel_->send({.kind = kind::kPing});
  }
}

void RpcClient::tick() {
  const Deadline now = Clock::now();
  make_up_for_stop(now);
  if (channel_ && !calls_.empty()) {
    check_silence(now);
  }
  if (std::ranges::any_of(calls_, [&](const auto& each) { return each.second.deadline <= now; })) {
    const bool has_answered = channel_ && !handshake_ && !trouble_.empty();
    fail_calls(now, has_answered ? fail(Errc::timed_out, "timed out, and {} still says: {}",
                                        where(), trouble_)
                                 : fail(Errc::timed_out, "timed out waiting for {}: {}", where(),
                                        trouble_.empty() ? "it is silent" : trouble_));
  }
  if (channel_ && !handshake_) {
    send_unsent();
  }
  if (!calls_.empty()) {
    tick_.start(kTick, [this] { tick(); });
  } else if (channel_ && route_ && route_->idle_time > 0s) {
    idle_.start(with_jitter(route_->idle_time), [this] { close_when_idle(); });
  }
}

void RpcClient::close_when_idle() {
  if (!tick_.running()) {
    channel_.reset();
    handshake_.reset();
  }
}

void RpcClient::fail_calls(Deadline up_to, const Error& error) {
  std::vector<Callback<Message>> failed;
  for (auto call = calls_.begin(); call != calls_.end();) {
    if (call->second.deadline <= up_to) {
      failed.push_back(std::move(call->second.done));
      call = calls_.erase(call);
    } else {
      ++call;
    }
  }
  // Requests that nobody waits for must not pile up in front of a silent server.
  if (calls_.empty()) {
    if (channel_ &&
        Clock::now() - std::max(waiting_since_, channel_->last_received()) > 2 * kPingAfter) {
      last_ending_ = Error(Errc::timed_out);
    }
    is_broken_ = false;
    retry_.cancel();
    channel_.reset();
    handshake_.reset();
  }
  for (const auto& done : failed) {
    done(error);
  }
}

std::string RpcClient::where() const {
  return route_ ? fmt::format("{} at {}", server_, route_->address.text()) : server_;
}

}  // namespace stokefs
