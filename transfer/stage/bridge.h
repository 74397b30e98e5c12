// Lets threads that block use a cluster, whose loop the first thread keeps running meanwhile: so a
// slow source never holds up a lease's renewal, the progress or a stop signal.
#pragma once

#include "client/cluster.h"
#include "client/progress.h"
#include "core/future.h"
#include "core/signals.h"
#include "core/task_group.h"

namespace stokefs {

class Bridge {
 public:
  // From here on a stop signal cancels the token, in place of ending the process.
  Bridge(Cluster& cluster, CancelToken& cancel_token, Duration timeout, Progress& progress);

  // These are for the loop's thread. It runs until the work has ended on another.
  Result<void> run(const TaskGroup::Task& work);
  [[nodiscard]] Cluster& cluster() const { return cluster_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] Deadline deadline() const { return Clock::now() + timeout_; }

  // The rest is for any other thread. An action is dropped if the token has been cancelled.
  [[nodiscard]] CancelToken& cancel_token() const { return cancel_token_; }
  void post(Action action);

  // Calls `start` on the loop, and waits for its callback. It may outlive this call.
  template <class T>
  Result<T> await(std::function<void(Callback<T>)> start) {
    const Future<T> future(&cancel_token_);
    post([future, start = std::move(start)] { start(future.promise()); });
    return future.get();
  }

  template <class Request, class Response>
  Result<Response> ask(Method<Request, Response> method, std::type_identity_t<Request> request,
                       const std::vector<Buffer>& payload = {}) {
    return TRY(await<Reply<Response>>([=, this, request = std::move(request)](auto done) {
             cluster_.meta().call(method, request, deadline(), std::move(done), payload);
           }))
        .body;
  }

  void warn(std::string message);
  void count_file() { ++files_; }
  void expect_bytes(uint64_t count) { total_bytes_ += count; }
  void advance(uint64_t count) { done_bytes_ += count; }

 private:
  void show_progress();

  Cluster& cluster_;
  CancelToken& cancel_token_;
  Duration timeout_;
  Progress& progress_;
  StopSignal stop_;
  std::atomic<uint64_t> files_ = 0;
  std::atomic<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> done_bytes_ = 0;
  uint64_t shown_ = 0;
  Timer tick_;
  Lifetime lifetime_;
};

}  // namespace stokefs
