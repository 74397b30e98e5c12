// A client's way to one store: its connections, the transport that they take, and how the store has
// been answering. Belongs to one event loop.
#pragma once

#include <array>
#include <list>

#include "store/client/rdma_paths.h"
#include "transport/transports.h"

namespace stokefs {

// Bulk transfers have a connection of their own, so that no reader waits behind them.
enum class Lane : uint8_t { demand, bulk };

class StoreLink {
 public:
  // From best to worst.
  enum class Condition : uint8_t { well, slow, down, failing };

  StoreLink(Transports& transports, Credential credential, const Id& store);

  // Calls wait until it has an address.
  void update(const wire::StoreInfoData& info);

  // For one that leads to a loader, before its first call.
  void open_to(const wire::LoaderData& loader);

  // `bytes` is the file data that the call moves. Large calls take turns over the process's loops,
  // each of which has its own connections.
  template <class Request, class Response>
  void call(Lane lane, Method<Request, Response> method, const Request& request, uint64_t bytes,
            Deadline deadline, std::type_identity_t<Callback<Reply<Response>>> done,
            const std::vector<Buffer>& payload = {}, const ExpectedReply& expected = {}) {
    connection(lane, bytes)
        .call(
            method, request, deadline,
            [this, open = begin(lane, bytes),
             done = std::move(done)](Result<Reply<Response>> reply) {
              end(open, static_cast<bool>(reply));
              done(std::move(reply));
            },
            payload, expected);
  }

  // Another store has answered first what this one was asked for at that time.
  void on_outrun(Deadline asked);

  [[nodiscard]] Condition condition() const;

  // Whether calls are waiting for a connection that cannot be made.
  [[nodiscard]] bool is_cut_off() const { return !open_.empty() && is_broken(); }

  // For how long calls have waited with none answered.
  [[nodiscard]] Duration silence() const;

  // What a new call may expect to wait, by experience.
  [[nodiscard]] Duration latency(Lane lane) const;

  // The time that the store needs for what this client has asked of it and so much more, in a unit
  // that serves only to compare stores.
  [[nodiscard]] double backlog(double more_bytes) const;

  [[nodiscard]] const wire::StoreInfoData& info() const { return info_; }

  // Of all its calls so far.
  struct Counts {
    uint64_t bytes = 0;
    Duration busy{};  // With one or more open.
  };
  [[nodiscard]] Counts counts() const;

  // What a new connection would take, and what a lane's last one took.
  [[nodiscard]] bool uses_rdma();
  [[nodiscard]] bool is_on_rdma(Lane lane) const;
  [[nodiscard]] const RdmaPaths& rdma_paths() const { return paths_; }

  [[nodiscard]] bool encrypts() const { return credential_.encrypts; }

  // A further connection, which takes RDMA or nothing, and is the caller's to close.
  [[nodiscard]] std::unique_ptr<RpcClient> connect_over_rdma();

 private:
  struct OpenCall {
    Lane lane;
    uint64_t bytes;
    Deadline sent;
  };
  using OpenCalls = std::list<OpenCall>;  // Oldest first.

  struct Connection {
    std::unique_ptr<RpcClient> client;
    std::string rdma_host;  // Empty on TCP.
    size_t turn = 0;        // Chooses its loop on TCP, and its card on RDMA.
  };

  [[nodiscard]] bool is_broken() const;
  size_t choose_turn(Lane lane, uint64_t bytes);
  RpcClient& connection(Lane lane, uint64_t bytes);
  OpenCalls::iterator begin(Lane lane, uint64_t bytes);
  void end(OpenCalls::iterator call, bool was_answered);

  Result<RpcClient::Route> rdma_route(const std::string& host);
  Result<RpcClient::Route> next_route(Connection& connection);
  [[nodiscard]] bool has_choice() const;
  [[nodiscard]] bool is_connected_to_card(const std::string& host) const;
  std::unique_ptr<RpcClient> connect_to_card(const std::string& host);
  void reconnect();

  Transports& transports_;
  Credential credential_;
  wire::StoreInfoData info_;
  std::map<std::pair<size_t, Lane>, Connection> connections_;  // By turn.
  size_t turn_ = 0;
  std::array<Duration, 2> latencies_{};  // By lane.

  OpenCalls open_;
  uint64_t open_bytes_ = 0;
  Counts counts_;
  Deadline busy_since_;
  Deadline last_progress_;
  Deadline outrun_call_;  // While a call this old is open, the store is slow.
  Deadline slow_until_;

  RdmaPaths paths_;
};

}  // namespace stokefs
