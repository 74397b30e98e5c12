// The addresses at which one store offers RDMA, and which of them work from here. An address that
// has failed, or is yet to be tried, is tested on a connection of its own, so that no reader waits
// for the outcome. Belongs to one event loop.
#pragma once

#include "core/backoff.h"
#include "meta/protocol/protocol.h"
#include "transport/rpc_client.h"

namespace stokefs {

class RdmaPaths {
 public:
  struct Hooks {
    std::function<std::unique_ptr<RpcClient>(const std::string& host)> connect;
    std::function<bool(const std::string& host)> is_connected;
    Action on_first;  // None had worked, and now one does.
  };

  RdmaPaths(EventLoop& loop, Hooks hooks) : loop_(loop), hooks_(std::move(hooks)) {}

  // At first it trusts one of them, which differs from client to client.
  void reset(const wire::StoreInfoData& store);

  [[nodiscard]] size_t usable_count() const;

  // Takes the usable ones in turn, or all of them if none is. The first use has the others tested.
  std::string choose(size_t turn);

  void fail(const std::string& host, std::string_view reason);
  [[nodiscard]] const std::string& last_failure() const { return last_failure_; }

 private:
  static constexpr Duration kMaxTrialPause = 60s;

  struct Way {
    Way(EventLoop& loop, std::string its_host) : host(std::move(its_host)), next_trial(loop) {}

    std::string host;
    bool is_usable = false;
    Deadline resumed;
    Backoff pauses{2s, kMaxTrialPause};
    std::unique_ptr<RpcClient> trial;
    Timer next_trial;
  };

  void test_after(Way& way, Duration pause);
  void on_passed(Way& way);

  EventLoop& loop_;
  Hooks hooks_;
  Id store_;
  std::vector<std::unique_ptr<Way>> ways_;
  bool has_been_used_ = false;
  bool has_passed_trial_ = false;  // Any of them.
  size_t failures_ = 0;
  std::string last_failure_;
};

}  // namespace stokefs
