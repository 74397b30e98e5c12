// Frames over one TCP socket.
#pragma once

#include <memory>
#include <string>

#include "transport/common/channel.h"

namespace stokefs {

class TcpChannel final : public Channel {
 public:
  TcpChannel(EventLoop& loop, std::string remote);
  ~TcpChannel() override;

  // Gives the channel its connected, non-blocking socket, or the reason why it has none.
  void attach(Result<std::shared_ptr<Fd>> socket);

  void encrypt(const Credential& credential, Side side) override;
  void start(Handlers handlers) override;
  void set_limits(MessageLimits limits) override;
  void send(Message message) override;
  void pause(bool paused) override;
  [[nodiscard]] Deadline last_received() const override;
  [[nodiscard]] Deadline last_sent() const override;
  [[nodiscard]] std::string remote() const override { return remote_; }

  [[nodiscard]] const Lifetime& lifetime() const { return lifetime_; }

 private:
  // Shared with the operations in flight, whose memory it holds.
  struct Stream;

  std::shared_ptr<Stream> stream_;
  std::string remote_;
  Lifetime lifetime_;
};

}  // namespace stokefs
