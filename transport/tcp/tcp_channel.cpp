#include "transport/tcp/tcp_channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "core/byte_budget.h"
#include "core/loop_pool.h"
#include "transport/common/handshake.h"
#include "transport/tcp/congestion.h"
#include "transport/tcp/tcp_stream.h"

namespace stokefs {
namespace {

// A stream that has moved reads no further while its owner is this far behind.
constexpr size_t kMaxUndeliveredBytes = 8 * kMiB;

// Beyond this, replies are received and unpacked as on the owner's loop. A silent peer must not
// make a channel hold much memory.
constexpr size_t kMaxReservedBytes = 16 * kMiB;

size_t weight_of(const Message& message) {
  return (16 * kKiB) + message.body.size() + message.payload_bytes();
}

}  // namespace

// What has come from a stream that has moved. Its loop touches only the count.
struct TcpChannel::Inbox {
  std::atomic<size_t> undelivered_bytes = 0;
  std::deque<Message> messages;
  std::optional<Error> failure;  // It follows the messages.
  ByteBudget reserved{kMaxReservedBytes};
  std::map<uint64_t, ByteBudget::Charge> reservations;  // By call.
};

TcpChannel::TcpChannel(EventLoop& loop, std::string remote)
    : loop_(loop), stream_(std::make_shared<TcpStream>(loop)), remote_(std::move(remote)) {}

TcpChannel::~TcpChannel() {
  if (away_ == nullptr) {
    stream_->close();
    return;
  }
  stream_->forget_first_loop();
  away_->post([stream = std::move(stream_)] { stream->close(); });
}

void TcpChannel::attach(Result<std::shared_ptr<Fd>> socket) {
  const auto stream = stream_;  // The handler may destroy this channel.
  if (!socket) {
    stream->fail({Errc::unavailable, socket.error().message});
    return;
  }
  const int fd = (*socket)->get();
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // So that a host that is gone can be told from a process that is stopped, within two minutes.
  const int probe_interval_s = 10;
  setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    setsockopt(fd, IPPROTO_TCP, option, &probe_interval_s, sizeof(int));
  }
  suit_congestion_control_to_path(fd);
  stream->attach(std::move(*socket));
}

void TcpChannel::encrypt(const Credential& credential, Side side) {
  stream_->encrypt(credential, side);
}

// The stream has copies of the handlers, since it outlives a channel that one of them destroys.
void TcpChannel::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  stream_->start({.message = handlers_.message,
                  .sent = lifetime_.guard([this](size_t messages) { on_sent(messages); }),
                  .closed = handlers_.closed});
}

void TcpChannel::set_budget(std::shared_ptr<ReceivingBudget> budget) {
  stream_->reader().set_budget(std::move(budget));
}

void TcpChannel::set_limits(MessageLimits limits) {
  STOKEFS_CHECK(away_ == nullptr);
  stream_->reader().set_limits(limits);
}

void TcpChannel::send(Message message) {
  unsent_.push_back(std::move(message.until_sent));
  const bool may_be_lent =
      lends_pages_ && message.kind == kind::kReply && message.payload_bytes() >= kLeastSharedBytes;
  message.kind = may_be_lent ? kind::kLentReply : message.kind;
  TcpStream::Frame frame{frame_prefix(message), std::move(message.payload), may_be_lent};
  if (may_be_lent) {
    frame.parts.insert(frame.parts.begin(), Buffer::copy_of(bytes_of(frame.prefix)));
    frame.prefix.clear();
  }
  if (away_ == nullptr) {
    stream_->send(std::move(frame));
    return;
  }
  if (const size_t bytes = message.expected.payload_bytes;
      bytes > 0 && inbox_->reserved.admits(bytes)) {
    inbox_->reservations[message.call] = inbox_->reserved.charge(bytes);
  } else {
    message.expected.payload_bytes = 0;
  }
  // The reply's memory is taken here, so that only one loop ever locks the pool for it.
  away_->post([stream = stream_, frame = std::move(frame), call = message.call,
               memory = Buffer(message.expected.payload_bytes),
               unpack = std::move(message.expected.unpack)]() mutable {
    if (memory.size() > 0) {
      stream->reader().expect(call, std::move(memory), std::move(unpack));
    }
    stream->send(std::move(frame));
  });
}

void TcpChannel::on_sent(size_t messages) {
  for (; messages > 0; --messages) {
    const std::shared_ptr<void> held = std::move(unsent_.front());
    unsent_.pop_front();
  }
}

void TcpChannel::pause(bool paused) {
  const bool resumes = std::exchange(is_paused_, paused) && !paused;
  if (away_ == nullptr) {
    stream_->pause(paused);
  } else if (resumes) {
    loop_.post(lifetime_.guard([this] { deliver(); }));
  }
}

void TcpChannel::move_to(EventLoop& loop) {
  if (&loop != &loop_ && !std::exchange(is_moving_, true)) {
    loop_.post(lifetime_.guard([this, &loop] { move_now(loop); }));
  }
}

void TcpChannel::move_now(EventLoop& loop) {
  away_ = &loop;
  inbox_ = std::make_shared<Inbox>();
  const auto on_owner = [this](auto handler) {
    return [&owner = loop_, guarded = lifetime_.guard(std::move(handler))](auto argument) {
      owner.post(
          [guarded, argument = std::move(argument)]() mutable { guarded(std::move(argument)); });
    };
  };
  const auto pass_on = on_owner([this](Message message) {
    inbox_->messages.push_back(std::move(message));
    deliver();
  });
  stream_->move_to(loop, {.message =
                              [pass_on, inbox = inbox_, &stream = *stream_](Message message) {
                                const size_t bytes = inbox->undelivered_bytes += weight_of(message);
                                if (bytes >= kMaxUndeliveredBytes) {
                                  stream.pause(true);
                                }
                                pass_on(std::move(message));
                              },
                          .sent = on_owner([this](size_t messages) { on_sent(messages); }),
                          .closed = on_owner([this](const Error& error) {
                            inbox_->failure = error;
                            deliver();
                          })});
}

// A handler may destroy the channel, so each call is the last thing that it does with it.
void TcpChannel::deliver() {
  if (inbox_->messages.empty() || is_paused_) {
    if (const auto failure = std::exchange(inbox_->failure, std::nullopt)) {
      inbox_->messages.clear();
      std::function(handlers_.closed)(*failure);
    }
    return;
  }
  Message message = std::move(inbox_->messages.front());
  inbox_->messages.pop_front();
  inbox_->reservations.erase(message.call);
  const size_t before = inbox_->undelivered_bytes.fetch_sub(weight_of(message));
  if (before >= kMaxUndeliveredBytes && before - weight_of(message) < kMaxUndeliveredBytes) {
    away_->post([stream = stream_] { stream->pause(false); });
  }
  if (!inbox_->messages.empty() || inbox_->failure) {
    loop_.post(lifetime_.guard([this] { deliver(); }));
  }
  std::function(handlers_.message)(std::move(message));
}

Deadline TcpChannel::last_received() const {
  return stream_->last_received();
}

Deadline TcpChannel::last_sent() const {
  return stream_->last_sent();
}

}  // namespace stokefs
