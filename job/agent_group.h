// An agent on each node of the allocation, started through srun, which runs stores and mounts
// there. They take their orders over a connection of their own, since srun does not outlast a
// SIGTERM.
#pragma once

#include <mutex>

#include "core/loop_thread.h"
#include "job/job_generated.h"
#include "job/place.h"
#include "job/relay.h"
#include "transport/rpc_server.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs::job {

constexpr const char* kAgentCommand = "run-agent";
constexpr const char* kHeadVariable = "STOKEFS_HEAD";  // Has the text of a cluster file for it.
constexpr const char* kPartVariable = "STOKEFS_PART";  // Tells agents on one node apart.
constexpr Method<ReportData, OrderData> kReport{80};

class AgentGroup {
 public:
  // The host is the one to listen on.
  static Result<std::unique_ptr<AgentGroup>> start(const Place& place, const std::string& host,
                                                   Relay& relay);

  AgentGroup(const AgentGroup&) = delete;
  AgentGroup& operator=(const AgentGroup&) = delete;
  ~AgentGroup();

  // Waits until all have carried it out, or one has failed.
  Result<void> advance(const OrderData& order);

  // Likewise, but it minds no signal or failure, and passes over agents that are gone.
  void wind_down(Phase phase, bool keeps_data = false);

  Result<void> check();
  bool does_anyone_lack_point();

 private:
  struct Agent {
    ReportData report;
    Deadline heard;
    Phase told = Phase::none;
  };

  AgentGroup(std::unique_ptr<EventLoop> loop, const Credential& credential, size_t nodes,
             Relay& relay);

  void give(const OrderData& order);
  void hear(const ReportData& report, const std::shared_ptr<Exchange>& exchange);
  void answer_all();

  size_t nodes_;
  Relay& relay_;
  Fd srun_log_;
  std::vector<ChildProcess> sruns_;

  std::mutex mutex_;
  OrderData order_;
  std::map<std::string, Agent> agents_;

  std::unique_ptr<EventLoop> loop_;
  TcpTransport tcp_;
  RpcServer server_;
  std::map<std::string, std::shared_ptr<Exchange>> waiting_;
  Timer tick_;
  std::optional<LoopThread> thread_;
};

// On each node. Returns when it is told to, or has not heard from the head for a while.
Result<void> run_agent();

}  // namespace stokefs::job
