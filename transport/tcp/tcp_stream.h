// Moves frames over one TCP socket, for a TcpChannel. It belongs to one event loop at a time, and
// is shared with its operations in flight, whose memory it holds.
#pragma once

#include <atomic>
#include <deque>

#include "transport/common/frame.h"
#include "transport/common/tls.h"
#include "transport/tcp/page_lender.h"

namespace stokefs {

class TcpStream : public std::enable_shared_from_this<TcpStream> {
 public:
  struct Handlers {
    std::function<void(Message)> message;
    std::function<void(size_t messages)> sent;  // So many more have left.
    std::function<void(const Error&)> closed;
  };

  struct Frame {
    std::string prefix;
    std::vector<Buffer> parts;
    bool may_be_lent = false;  // It asks for a receipt, and its prefix is its first part.
  };

  explicit TcpStream(EventLoop& loop) : first_loop_(loop) {}
  ~TcpStream();

  void attach(std::shared_ptr<Fd> socket);
  void encrypt(const Credential& credential, Side side);
  void start(Handlers handlers);
  void send(Frame frame);
  void pause(bool paused);
  void close();
  void fail(const Error& error);
  [[nodiscard]] FrameReader& reader() { return reader_; }

  // Once, and from none of its handlers. From then on it belongs to that loop, and is not paused.
  void move_to(EventLoop& loop, Handlers handlers);

  // On the loop that it has left: that loop hands it no more.
  void forget_first_loop() { is_forgotten_ = true; }

  // For any thread.
  [[nodiscard]] Deadline last_received() const { return last_received_.load(); }
  [[nodiscard]] Deadline last_sent() const { return last_sent_.load(); }

 private:
  struct Outgoing {
    Frame frame;
    size_t size = 0;
    bool is_receipt = false;
    bool is_lent = false;
  };

  [[nodiscard]] EventLoop& loop() const {
    return later_loop_ != nullptr ? *later_loop_ : first_loop_;
  }
  Completion then(void (TcpStream::*step)(int));

  void resume();
  void pump(int unused = 0);
  void deliver(Message message);
  bool decrypt();
  void received(int count);
  void say_last(Bytes bytes) const;

  void queue(Frame frame, bool is_receipt);
  void flush();
  void encrypt_outbox();
  void lend(int ready);
  void sent(int count);
  void drop_sent();

  EventLoop& first_loop_;
  EventLoop* later_loop_ = nullptr;
  bool is_forgotten_ = false;

  std::shared_ptr<Fd> socket_;
  std::unique_ptr<Tls> tls_;  // Null if it is not encrypted.
  Handlers handlers_;
  bool is_closed_ = false;
  std::atomic<Deadline> last_received_ = Clock::now();
  std::atomic<Deadline> last_sent_ = Clock::now();

  FrameReader reader_;
  bool is_paused_ = false;
  bool is_pumping_ = false;

  std::deque<Outgoing> outbox_;
  size_t front_sent_ = 0;
  size_t unreported_ = 0;  // Messages that have left.
  std::vector<iovec> parts_;
  msghdr header_{};
  bool is_sending_ = false;

  std::deque<Outgoing> unconfirmed_;
  size_t lent_bytes_ = 0;
  bool can_lend_ = can_lend_pages();
};

}  // namespace stokefs
