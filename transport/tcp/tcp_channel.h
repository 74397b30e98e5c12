// A Channel over one TCP socket. Its TcpStream does the I/O, on the owner's loop or on another.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "transport/common/channel.h"

namespace stokefs {

class TcpStream;

class TcpChannel final : public Channel {
 public:
  TcpChannel(EventLoop& loop, std::string remote);
  ~TcpChannel() override;

  // Gives the channel its connected, non-blocking socket, or the reason why it has none.
  void attach(Result<std::shared_ptr<Fd>> socket);

  void encrypt(const Credential& credential, Side side) override;
  void start(Handlers handlers) override;
  void set_limits(MessageLimits limits) override;
  void set_budget(std::shared_ptr<ReceivingBudget> budget) override;
  void send(Message message) override;
  void pause(bool paused) override;
  void move_to(EventLoop& loop) override;
  void lend_pages() override { lends_pages_ = true; }
  [[nodiscard]] Deadline last_received() const override;
  [[nodiscard]] Deadline last_sent() const override;
  [[nodiscard]] std::string remote() const override { return remote_; }

  [[nodiscard]] const Lifetime& lifetime() const { return lifetime_; }

 private:
  struct Inbox;

  void move_now(EventLoop& loop);
  void deliver();
  void on_sent(size_t messages);

  EventLoop& loop_;
  std::shared_ptr<TcpStream> stream_;
  std::string remote_;
  Handlers handlers_;
  std::deque<std::shared_ptr<void>> unsent_;  // What each message holds until it is sent.
  bool lends_pages_ = false;
  bool is_paused_ = false;
  bool is_moving_ = false;

  // Both are null until the stream has moved.
  EventLoop* away_ = nullptr;
  std::shared_ptr<Inbox> inbox_;

  Lifetime lifetime_;
};

}  // namespace stokefs
