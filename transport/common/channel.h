// The message-level interface that every transport implements.
// All of it belongs to one event loop; no handler runs inside a call that the owner makes.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/event_loop.h"
#include "transport/common/address.h"
#include "transport/common/credential.h"

namespace stokefs {

// For the large messages that several channels have begun to receive. Thread-safe.
struct ReceivingBudget {
  std::atomic<int64_t> free_bytes;
};

struct MessageLimits {
  size_t body_bytes = 0;
  size_t payload_bytes = 0;
};

constexpr MessageLimits kHandshakeLimits{.body_bytes = 1 * kKiB, .payload_bytes = 0};
constexpr MessageLimits kMessageLimits{.body_bytes = 32 * kMiB, .payload_bytes = 32 * kMiB};

// Bytes that go straight to memory which the peer has opened with Channel::open_memory.
struct Delivery {
  uint64_t address = 0;
  uint32_t key = 0;
  std::vector<Buffer> parts;
};

// What a caller knows of a reply in advance. A channel whose I/O is on another loop lets `unpack`
// work there on a payload of exactly that size, in place. It gives how many bytes are left.
struct ExpectedReply {
  using Unpack = std::function<size_t(MutableBytes payload)>;

  size_t payload_bytes = 0;
  Unpack unpack;
};

struct Message {
  uint16_t kind = 0;
  uint64_t call = 0;
  std::string body;  // A FlatBuffer.

  // File data, which never passes through the serialiser. The parts arrive joined in one buffer.
  std::vector<Buffer> payload;

  // In place before the message arrives. Only for a channel that can_deliver().
  std::vector<Delivery> deliveries;

  // Held until the message has been sent or dropped.
  std::shared_ptr<void> until_sent;

  // A received payload that lies where the peer wrote it, and lasts only until the handler returns.
  bool is_borrowed = false;

  ExpectedReply expected;    // Of a request.
  bool is_unpacked = false;  // Of its reply.

  [[nodiscard]] size_t payload_bytes() const {
    size_t total = 0;
    for (const Buffer& part : payload) {
      total += part.size();
    }
    return total;
  }

  [[nodiscard]] Buffer payload_in_place() const { return payload.empty() ? Buffer() : payload[0]; }
  [[nodiscard]] Buffer received_payload() const {
    return is_borrowed ? Buffer::copy_of(payload_in_place().bytes()) : payload_in_place();
  }
};

enum class Side : uint8_t { client, server };

// An ordered, reliable connection. Destroying it closes it, even from within a handler.
class Channel {
 public:
  struct Handlers {
    std::function<void(Message)> message;
    std::function<void(const Error&)> closed;  // Called once; nothing follows it.
  };

  virtual ~Channel() = default;

  // Before anything else. No memory can then be opened.
  virtual void encrypt(const Credential& credential, Side side) = 0;

  // Begins receiving, under kHandshakeLimits. A larger message closes the channel.
  virtual void start(Handlers handlers) = 0;
  virtual void set_limits(MessageLimits limits) = 0;

  // Before any move. A message that the budget has no room for closes the channel.
  virtual void set_budget(std::shared_ptr<ReceivingBudget> budget) = 0;

  // The sender bounds what it queues.
  virtual void send(Message message) = 0;

  // While paused, no message is delivered and the other end is made to wait.
  virtual void pause(bool paused) = 0;

  // After set_limits(): it may do its I/O and encryption on that loop from now on. Its calls and
  // handlers stay on the owner's. Only the first move counts.
  virtual void move_to(EventLoop& /*loop*/) {}

  // It may send large replies without copying them, and keep their buffers until the peer confirms
  // them. Nothing else may use those buffers. Not for an encrypted channel, nor for a peer who may
  // not read everything: by confirming early, it could see what the memory holds next.
  virtual void lend_pages() {}

  // Lets the peer deliver to any part of the memory until the channel closes, and gives the key for
  // that. The same memory gets the same key.
  virtual Result<uint32_t> open_memory(MutableBytes /*memory*/) {
    return fail(Errc::unsupported, "only RDMA can write to another process's memory");
  }
  [[nodiscard]] virtual bool can_deliver() const { return false; }

  // How many like it its transport has memory for, or 0 if that is no concern.
  [[nodiscard]] virtual size_t most_of_its_kind() const { return 0; }

  // After which a server should close it, for what it holds.
  [[nodiscard]] virtual Duration longest_idle_time() const { return Duration::max(); }

  // When a byte was last received, and last handed to the network.
  [[nodiscard]] virtual Deadline last_received() const = 0;
  [[nodiscard]] virtual Deadline last_sent() const = 0;
  [[nodiscard]] virtual std::string remote() const = 0;
};

// Accepts connections until it is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
  [[nodiscard]] virtual Address address() const = 0;
};

// Must outlive its channels and listeners.
class Transport {
 public:
  using Accepted = std::function<void(std::unique_ptr<Channel>)>;

  virtual ~Transport() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual EventLoop& loop() const = 0;

  // The host may be a network interface's name, and port 0 picks a free port.
  virtual Result<std::unique_ptr<Listener>> listen(const Address& address, Accepted accepted) = 0;

  // The channel queues messages until it is connected, and closes if it cannot connect.
  virtual std::unique_ptr<Channel> connect(const Address& address) = 0;
};

}  // namespace stokefs
