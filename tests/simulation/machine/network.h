// TCP among the simulated hosts. No byte reaches a real socket. Only the thread whose turn it is
// may call.
//
// As with TCP, one connection never loses, repeats or reorders bytes, and a cut only delays them.
// Messages are lost when a connection breaks. They are repeated, and can overtake each other, when
// a client sends them again on a new connection while the old one still carries them.
#pragma once

#include <deque>
#include <string>

#include "core/bytes.h"
#include "tests/simulation/machine/host.h"

namespace stokefs::simulation {

// Lasts until the run ends. No call waits: each gives minus an errno in place of a count. A sender
// is never held back.
class Socket {
 public:
  static Socket& open(Process& owner);

  // Of a process that has died. After a power cut, its peers find out only when they next send.
  static void close_all(const Process& owner, bool is_power_cut);

  int bind(uint16_t port);
  void listen();
  Socket* accept();
  void connect(uint32_t address, uint16_t port);
  ssize_t send(std::string bytes);
  ssize_t receive(MutableBytes into);
  void close();

  [[nodiscard]] bool is_readable() const;
  [[nodiscard]] bool is_writable() const;
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] uint32_t address() const { return owner_->host->address; }
  [[nodiscard]] uint16_t port() const { return port_; }
  [[nodiscard]] uint32_t remote_address() const { return remote_->address; }
  [[nodiscard]] uint16_t remote_port() const { return remote_port_; }

  // The key that is woken when it may have become ready.
  void set_watcher(const void* key) { watcher_ = key; }

 private:
  enum class Kind : uint8_t { open, accept, data, end, reset };

  struct Packet {
    Kind kind;
    Duration due;
    std::string bytes;
  };

  void transmit(Kind kind, std::string bytes = {}, Duration delay = {});
  void deliver();
  void reach_listener();
  void take(const Packet& packet);
  void fail(int error);

  Process* owner_ = nullptr;
  Host* remote_ = nullptr;
  Socket* peer_ = nullptr;
  const void* watcher_ = nullptr;
  uint16_t port_ = 0;
  uint16_t remote_port_ = 0;
  int error_ = 0;
  bool is_listening_ = false;
  bool is_connected_ = false;
  bool is_closed_ = false;
  bool has_peer_closed_ = false;
  bool is_delivering_ = false;
  std::deque<Socket*> unaccepted_;
  std::deque<Packet> outgoing_;
  std::string incoming_;
  size_t consumed_ = 0;
};

// Gives it an address.
void attach_to_network(Host& host);

// In one direction. Cuts are counted, so each needs its own mending.
void cut_link(const Host& from, const Host& to);
void mend_link(const Host& from, const Host& to);
bool is_link_cut(const Host& from, const Host& to);

}  // namespace stokefs::simulation
