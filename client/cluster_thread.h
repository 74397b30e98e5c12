// The way to a cluster for threads that block, such as a stage's, a drainer's or those of a program
// that uses the library. It runs the cluster's loop on a thread of its own, so slow callers never
// hold up a lease's renewal. `State` is what its user keeps on that loop. Thread-safe.
#pragma once

#include "client/cluster.h"
#include "core/loop_thread.h"
#include "core/signals.h"

namespace stokefs {

template <class State = Cluster>
class ClusterThread {
 public:
  // Runs the loop until the ClusterThread is destroyed.
  using Run = std::function<void(State&)>;

  // Makes the state, calls `run` once, and tidies up; or it fails before `run`. Before and after
  // that call it may run the loop itself.
  using Body = std::function<Result<void>(Cluster&, const Run& run)>;

  // Once the token is cancelled, no more actions begin and every wait ends with its failure.
  // `timeout` is for each call of the metadata service.
  explicit ClusterThread(Duration timeout, const CancelToken* cancel_token = nullptr)
      : timeout_(timeout), cancel_token_(cancel_token) {}

  // Calls `body` on the thread, and returns when that has called `run` or failed.
  Result<void> start(const ClusterFile& file, const TransportOptions& transport, Body body) {
    return thread_.start(
        [=, this, body = std::move(body)](const LoopThread::Run& run_loop) -> Result<void> {
          const auto cluster = TRY(Cluster::open(file, transport));
          cluster_ = cluster.get();
          return body(*cluster, [&](State& state) {
            state_ = &state;
            run_loop(cluster->loop());
            stop_signal_.reset();
          });
        });
  }

  // From now on a stop signal cancels the token, in place of ending the process. Call it after
  // start(), and before the caller starts any other thread.
  void cancel_on_stop_signal(CancelToken& cancel_token) {
    block_stop_signals();
    post([this, &cancel_token](State&) { stop_signal_.emplace(cluster_->loop(), &cancel_token); });
  }

  void post(std::function<void(State&)> action) {
    thread_.loop().post([this, action = std::move(action)] {
      if (cancel_token_ == nullptr || !cancel_token_->is_cancelled()) {
        action(*state_);
      }
    });
  }

  // Calls `start` on the loop. That may be after a wait has ended, so it must own what it uses.
  template <class T>
  Future<T> begin(std::function<void(State&, Callback<T>)> start) {
    Future<T> future(cancel_token_);
    post([future, start = std::move(start)](State& state) { start(state, future.promise()); });
    return future;
  }

  template <class Request, class Response>
  Result<Response> ask(Method<Request, Response> method, std::type_identity_t<Request> request,
                       const std::vector<Buffer>& payload = {}) {
    const auto reply =
        begin<Reply<Response>>([=, this, request = std::move(request)](State&, auto done) {
          cluster_->meta().call(method, request, deadline(), std::move(done), payload);
        });
    return TRY(reply.get()).body;
  }

  // The last one heard.
  Result<SharedCatalog> catalog() {
    const auto heard = begin<SharedCatalog>(
        [this](State&, const auto& done) { done(cluster_->watcher().shared_catalog()); });
    return heard.get();
  }

  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] Deadline deadline() const { return Clock::now() + timeout_; }

 private:
  const Duration timeout_;
  const CancelToken* const cancel_token_;

  // Only the loop's thread touches these.
  Cluster* cluster_ = nullptr;
  State* state_ = nullptr;
  std::optional<StopSignal> stop_signal_;

  LoopThread thread_;  // Last, since it uses the rest.
};

}  // namespace stokefs
