#include "transport/tcp/tcp_stream.h"

#include <algorithm>
#include <system_error>

#include "transport/common/handshake.h"

namespace stokefs {
namespace {

constexpr size_t kMaxPartsPerSend = 512;
constexpr size_t kMaxLentBytes = 32 * kMiB;  // Beyond this, frames are copied.

Error lost(int outcome) {
  return {Errc::unavailable,
          outcome == 0 ? "the connection was closed" : std::generic_category().message(-outcome)};
}

// Visits a frame's bytes, without the first `skip`.
template <class Visit>
void each_part(const TcpStream::Frame& frame, size_t skip, const Visit& visit) {
  const auto offer = [&](Bytes bytes) {
    if (skip < bytes.size()) {
      visit(bytes.subspan(skip));
    }
    skip = minus_or_zero(skip, bytes.size());
  };
  offer(bytes_of(frame.prefix));
  for (const Buffer& part : frame.parts) {
    offer(part.bytes());
  }
}

}  // namespace

// The peer may yet read what is on its way, and must not find other bytes there.
TcpStream::~TcpStream() {
  if (!outbox_.empty() && outbox_.front().is_lent && front_sent_ > 0) {
    unconfirmed_.push_back(std::move(outbox_.front()));
  }
  for (const Outgoing& each : unconfirmed_) {
    std::ranges::for_each(each.frame.parts, abandon_pages);
  }
}

// An operation that was begun before a move ends on the first loop, which passes it on.
Completion TcpStream::then(void (TcpStream::*step)(int)) {
  return [self = shared_from_this(), step, has_moved = later_loop_ != nullptr](int outcome) {
    if (has_moved || self->later_loop_ == nullptr) {
      (*self.*step)(outcome);
    } else if (!self->is_forgotten_) {
      self->later_loop_->post([self, step, outcome] { (*self.*step)(outcome); });
    }
  };
}

void TcpStream::move_to(EventLoop& loop, Handlers handlers) {
  handlers_ = std::move(handlers);
  is_paused_ = false;
  later_loop_ = &loop;
  loop.post([self = shared_from_this()] { self->resume(); });
}

void TcpStream::attach(std::shared_ptr<Fd> socket) {
  socket_ = std::move(socket);
  resume();
  flush();
}

void TcpStream::encrypt(const Credential& credential, Side side) {
  tls_ = std::make_unique<Tls>(credential, side);
}

void TcpStream::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  resume();
}

void TcpStream::pause(bool paused) {
  is_paused_ = paused;
  resume();
}

void TcpStream::close() {
  is_closed_ = true;
  if (socket_) {
    shutdown(socket_->get(), SHUT_RDWR);
  }
}

void TcpStream::fail(const Error& error) {
  if (!is_closed_) {
    close();
    handlers_.closed(error);
  }
}

void TcpStream::resume() {
  if (socket_ && handlers_.message && !is_paused_ && !is_closed_ &&
      !std::exchange(is_pumping_, true)) {
    loop().post(std::bind_front(then(&TcpStream::pump), 0));
  }
}

// Delivers whole messages, then waits for more bytes.
void TcpStream::pump(int /*unused*/) {
  while (!is_closed_ && !is_paused_) {
    auto next = reader_.next();
    if (!next) {
      if (next.error().code == Errc::unsupported && outbox_.empty() && !tls_) {
        // Any frame tells a peer of another protocol version which one this is.
        say_last(bytes_of(frame_prefix({})));
      }
      fail(next.error());
    } else if (auto& message = *next) {
      deliver(std::move(*message));
    } else if (!tls_ || !decrypt()) {
      loop().receive(socket_->get(), tls_ ? tls_->space() : reader_.space(),
                     then(&TcpStream::received));
      return;
    }
  }
  is_pumping_ = false;
}

void TcpStream::deliver(Message message) {
  if (message.kind == kind::kReceipt && !unconfirmed_.empty()) {
    lent_bytes_ -= unconfirmed_.front().is_lent ? unconfirmed_.front().size : 0;
    unconfirmed_.pop_front();
    return;
  }
  if (message.kind == kind::kLentReply) {
    message.kind = kind::kReply;
    queue({.prefix = frame_prefix({.kind = kind::kReceipt})}, true);
  }
  handlers_.message(std::move(message));
}

void TcpStream::say_last(Bytes bytes) const {
  if (!is_sending_) {
    ::send(socket_->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
}

// False if it needs more from the network.
bool TcpStream::decrypt() {
  const Result<size_t> count = tls_->read(reader_.space());
  if (count && *count > 0) {
    reader_.filled(*count);
    return true;
  }
  if (count) {
    flush();  // The handshake may have an answer, or may have held up the outbox.
    return false;
  }
  say_last(bytes_of(tls_->last_words()));
  fail(count.error());
  return true;
}

void TcpStream::received(int count) {
  if (count <= 0) {
    Error error = lost(count);
    error.message += tls_ && !tls_->is_established() ? " before it was encrypted" : "";
    fail(error);
    return;
  }
  last_received_ = Clock::now();
  if (tls_) {
    tls_->filled(count);
  } else {
    reader_.filled(count);
  }
  pump();
}

void TcpStream::send(Frame frame) {
  queue(std::move(frame), false);
}

void TcpStream::queue(Frame frame, bool is_receipt) {
  size_t size = 0;
  each_part(frame, 0, [&size](Bytes bytes) { size += bytes.size(); });
  const bool is_lent = frame.may_be_lent && can_lend_ && lent_bytes_ + size <= kMaxLentBytes;
  lent_bytes_ += is_lent ? size : 0;
  outbox_.push_back({std::move(frame), size, is_receipt, is_lent});
  flush();
}

// Sends with one call all that is queued, up to where lent frames and others meet.
void TcpStream::flush() {
  if (!socket_ || is_closed_ || is_sending_) {
    return;
  }
  parts_.clear();
  const auto add = [this](Bytes bytes) {
    if (!bytes.empty() && parts_.size() < kMaxPartsPerSend) {
      parts_.push_back({const_cast<uint8_t*>(bytes.data()), bytes.size()});
    }
  };
  if (tls_) {
    encrypt_outbox();
    add(tls_->output());
  }
  for (size_t i = 0; !tls_ && i < outbox_.size() && parts_.size() < kMaxPartsPerSend &&
                     outbox_[i].is_lent == outbox_[0].is_lent;
       ++i) {
    each_part(outbox_[i].frame, i == 0 ? front_sent_ : 0, add);
  }
  if (parts_.empty()) {
    return;
  }
  is_sending_ = true;
  if (!tls_ && outbox_.front().is_lent && can_lend_) {
    loop().when_ready(socket_->get(), Direction::out, then(&TcpStream::lend));
    return;
  }
  header_ = {.msg_iov = parts_.data(), .msg_iovlen = parts_.size()};
  loop().send(socket_->get(), header_, then(&TcpStream::sent));
}

void TcpStream::encrypt_outbox() {
  for (bool has_room = true; has_room && !outbox_.empty(); drop_sent()) {
    each_part(outbox_.front().frame, front_sent_, [&](Bytes rest) {
      while (has_room && !rest.empty()) {
        const size_t count = tls_->write(rest);
        has_room = count > 0;
        front_sent_ += count;
        rest = rest.subspan(count);
      }
    });
  }
}

// After a failure it copies. If the fault is the socket's, that send reports it.
void TcpStream::lend(int /*ready*/) {
  const int count = is_closed_ ? -EPIPE : send_lent(socket_->get(), parts_);
  if (count > 0) {
    sent(count);
    return;
  }
  can_lend_ = count == -EAGAIN;
  is_sending_ = false;
  flush();
}

void TcpStream::sent(int count) {
  if (count <= 0) {
    fail(lost(count));
    return;
  }
  last_sent_ = Clock::now();
  if (tls_) {
    tls_->sent(count);
  } else {
    front_sent_ += count;
    drop_sent();
  }
  is_sending_ = false;
  flush();
  if (unreported_ > 0 && !is_closed_) {
    handlers_.sent(std::exchange(unreported_, 0));
  }
}

void TcpStream::drop_sent() {
  while (!outbox_.empty() && front_sent_ >= outbox_.front().size) {
    Outgoing& front = outbox_.front();
    front_sent_ -= front.size;
    unreported_ += front.is_receipt ? 0 : 1;
    if (front.frame.may_be_lent) {
      unconfirmed_.push_back(front.is_lent ? std::move(front) : Outgoing());
    }
    outbox_.pop_front();
  }
}

}  // namespace stokefs
