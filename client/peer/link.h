// A mount's connection to one peer. As soon as the peer is silent, slow or wrong, all its calls
// fail, and it is left alone until it has answered a ping that nobody waited for.
// Belongs to one event loop.
#pragma once

#include "client/peer/network.h"
#include "client/peer/protocol.h"
#include "client/peer/swarm.h"
#include "transport/rpc_client.h"

namespace stokefs::peer {

class Link {
 public:
  // Asks a server for a little of what a call waits for. If the server answers at once, the delay
  // is the peer's fault.
  using Probe = std::function<void(Callback<void>)>;

  Link(Network& network, Member member);

  [[nodiscard]] bool is_usable() const {
    return !is_suspended_ && open_.size() + 1 < kMaxOpenCalls;
  }
  [[nodiscard]] const Id& member() const { return member_.id; }
  [[nodiscard]] bool is_idle() const { return open_.empty(); }
  [[nodiscard]] bool is_on_rdma() const { return is_on_rdma_; }

  // Only while it is usable. It leaves half of the time for asking a server. `done` is never called
  // inside the call.
  template <class Request, class Response>
  void call(Method<Request, Response> method, Request request, Deadline deadline, Probe probe,
            const std::type_identity_t<Callback<Reply<Response>>>& done) {
    request.member = member_.id;
    const uint64_t number = begin({[done](const Error& error) { done(error); }, std::move(probe)});
    const Deadline now = Clock::now();
    client().call(method, request, now + ((deadline - now) / 2),
                  [this, number, done](Result<Reply<Response>> reply) {
                    if (end(number, reply ? Result<void>() : reply.error())) {
                      done(std::move(reply));
                    }
                  });
  }

  // Finds out whether the peer answers, before a reader has to.
  void greet();

  void suspend(std::string_view reason);
  void fail_calls();

 private:
  struct Call {
    std::function<void(const Error&)> fail;
    Probe probe;
    Deadline began = Clock::now();
  };

  RpcClient& client();
  Result<RpcClient::Route> route();
  uint64_t begin(Call call);
  bool end(uint64_t number, const Result<void>& outcome);
  void keep_watching();
  void watch();
  void ping();
  void probe_oldest();
  void try_again_later();

  Network& network_;
  Member member_;
  std::unique_ptr<RpcClient> client_;
  bool is_on_rdma_ = false;
  bool avoids_rdma_ = false;
  size_t placed_among_ = 1;  // Loops.

  std::map<uint64_t, Call> open_;  // Oldest first.
  uint64_t last_call_ = 0;
  Deadline heard_;                  // When anything was last answered.
  Deadline delivered_;              // When a call last succeeded.
  std::optional<Deadline> pinged_;  // While a ping is unanswered.
  Deadline next_probe_;
  Deadline watched_;

  bool is_suspended_ = false;
  Deadline resumed_;
  Backoff suspensions_;
  Timer timer_;  // For the watch, or for the end of a suspension.
  Lifetime lifetime_;
};

}  // namespace stokefs::peer
