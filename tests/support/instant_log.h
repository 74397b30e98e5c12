// Has a LocalCluster's metadata service work as a leader does, with a log that commits at once.
#pragma once

#include "tests/support/local_cluster.h"

namespace stokefs {

class InstantLog final : public WriteLog {
 public:
  InstantLog(LocalCluster& cluster, ReplyGate gate) : cluster_(cluster) {
    const MetaOptions options{.directory = cluster.root.path() / "meta", .lease = 1h};
    cluster.meta.reset();
    cluster.loop->run_for(10ms);
    directory_ = must(MetaDirectory::open(options));
    directory_->database().set_log(this);
    cluster.meta = must(MetaService::start(cluster.transports.tcp(), options, directory_,
                                           {.gate = std::move(gate)}));
  }
  InstantLog(const InstantLog&) = delete;
  InstantLog& operator=(const InstantLog&) = delete;
  ~InstantLog() override { cluster_.meta.reset(); }

  Result<void> write(const Batch& batch) override {
    return directory_->database().write_locally(batch, Durability::lazy);
  }
  [[nodiscard]] bool is_backlogged() const override { return false; }

 private:
  LocalCluster& cluster_;
  std::shared_ptr<MetaDirectory> directory_;
};

}  // namespace stokefs
