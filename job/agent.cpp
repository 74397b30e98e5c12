// What one node does for a `stokefs run` on another.
#include <unistd.h>

#include <cstdlib>

#include "job/agent_group.h"
#include "job/node_mounts.h"
#include "job/stable_point.h"
#include "meta/protocol/meta_client.h"

namespace stokefs::job {
namespace {

// Not one long wait, which a job that is suspended would sleep through.
constexpr Duration kReportPatience = 3s;
constexpr int kTries = 10;

class Agent {
 public:
  Agent(ClusterFile head, const std::string& part)
      : head_(std::move(head)), report_{.node = Place::here().node + part} {}

  // If the head is lost, the data stays: nobody knows whether it has been drained.
  Result<void> run() {
    while (report_.phase != Phase::ended) {
      const Result<OrderData> order = await_order();
      if (!order) {
        if (mounts_) {
          mounts_->abandon();
        }
        return order.error();
      }
      note(carry_out(*order));
      report_.phase = order->phase;
    }
    std::ignore = await_order();
    return {};
  }

 private:
  void note(const Result<void>& outcome) {
    if (!outcome && report_.failure.empty()) {
      report_.failure = outcome.error().message;
    }
  }

  // The connection goes with each order, so that no thread is left when the mounts fork.
  Result<OrderData> await_order() {
    const auto loop = TRY(EventLoop::create_epoll());
    TcpTransport tcp(*loop);
    RpcClient client(*loop, head_.credential, "stokefs run",
                     [&] { return RpcClient::Route{&tcp, head_.meta}; });
    const bool is_last = report_.phase == Phase::ended;
    for (int failures = 0;;) {
      for (Service& store : stores_) {
        note(store.check());
      }
      Result<OrderData> order = client.ask(kReport, report_, kReportPatience);
      failures = order ? 0 : failures + 1;
      if (is_last || failures == kTries || (order && order->phase > report_.phase)) {
        return order;
      }
    }
  }

  Result<void> carry_out(const OrderData& order) {
    if (order.phase == Phase::serving) {
      return start_stores(order);
    }
    if (order.phase == Phase::claiming && !order.mounts.empty()) {
      claim_ = TRY(PointClaim::make(order.mounts.front()));
      report_.lacks_point = !claim_.is_granted;
      return {};
    }
    mounts_.reset();
    if (order.phase == Phase::mounted && !order.mounts.empty()) {
      mounts_ = TRY(NodeMounts::join(order.mounts.front()));
    }
    if (order.phase == Phase::ended) {
      stores_.clear();
      clear_away(order.keeps_data ? Words() : directories_);
    }
    return {};
  }

  // Nodes may share a directory, so each has its own names in it.
  Result<void> start_stores(const OrderData& order) {
    directories_ = order.directories;
    for (const Path directory : directories_) {
      TRY(make_private_directory(directory));
      const Path cluster = Path(directories_.front()) / kClusterFileName;
      if (stores_.empty()) {
        const Path written = directory / (own_name() + ".toml");
        TRY(write_file_durably(written, order.cluster_text));
        std::ignore = rename(written.c_str(), cluster.c_str());
      }
      Words words{"store",    "--dir",     directory / own_name(), "--cluster", cluster,
                  "--listen", order.listen};
      words.insert(words.end(), order.store_options.begin(), order.store_options.end());
      stores_.push_back(TRY(Service::start(words, directory / (own_name() + ".log"))));
    }
    return {};
  }

  void clear_away(const Words& directories) const {
    for (const Path directory : directories) {
      std::error_code problem;
      for (const std::string& name : {own_name(), own_name() + ".log", {kClusterFileName}}) {
        remove_all(directory / name, problem);
      }
      rmdir(directory.c_str());
    }
  }

  [[nodiscard]] std::string own_name() const { return "store-" + report_.node; }

  const Relay relay_;
  ClusterFile head_;
  ReportData report_;
  Words directories_;
  std::vector<Service> stores_;
  PointClaim claim_;
  std::unique_ptr<NodeMounts> mounts_;
};

}  // namespace

Result<void> run_agent() {
  const char* head = std::getenv(kHeadVariable);
  const char* part = std::getenv(kPartVariable);
  if (head == nullptr) {
    return fail(Errc::invalid, "this command is for stokefs run to start");
  }
  return Agent(TRY(ClusterFile::parse(head)), part == nullptr ? "" : part).run();
}

}  // namespace stokefs::job
