#include "client/meta_services.h"

#include "core/text.h"
#include "transport/rpc_client.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {
namespace {

constexpr Duration kServicePatience = 1s;
constexpr Duration kTolerableLag = 3s;

}  // namespace

std::string_view ServiceReport::role() const {
  if (!state) {
    return "down";
  }
  if (state->is_leader) {
    return "leader";
  }
  return state->is_copying ? "copying" : "standby";
}

std::string ServiceReport::trouble() const {
  if (!state) {
    return state.error().message;
  }
  if (!state->trouble.empty()) {
    return state->trouble;
  }
  if (state->is_copying) {
    return "it is copying the leader's database";
  }
  const Duration lag = state->lag_ms * 1ms;
  return lag > kTolerableLag ? fmt::format("it is {} behind", format_duration(lag)) : "";
}

Result<std::vector<ServiceReport>> ask_meta_services(const ClusterFile& file,
                                                     std::span<const std::string> known) {
  const auto loop = TRY(EventLoop::create());
  TcpTransport tcp(*loop);
  std::map<std::string, ServiceReport> reports;
  std::vector<std::unique_ptr<RpcClient>> clients;
  size_t unanswered = 0;
  std::function<void(const std::string&)> ask = [&](const std::string& text) {
    const auto address = Address::parse(text);
    if (!address || !reports.try_emplace(text, ServiceReport{text}).second) {
      return;
    }
    ++unanswered;
    clients.push_back(
        std::make_unique<RpcClient>(*loop, file.credential, "the metadata service",
                                    [&tcp, address] { return RpcClient::Route{&tcp, *address}; }));
    clients.back()->call(meta_rpc::kDescribeService, {}, Clock::now() + kServicePatience,
                         [&, text](const auto& reply) {
                           --unanswered;
                           reports[text].state = reply ? Result(reply->body) : reply.error();
                           if (reply) {
                             std::ranges::for_each(reply->body.services, ask);
                           }
                         });
  };
  std::ranges::for_each(known, ask);
  if (known.empty()) {
    for (const Address& address : file.all_metas()) {
      ask(address.text());
    }
  }
  loop->run_until([&] { return unanswered == 0; });
  std::vector<ServiceReport> all;
  bool is_alone = known.empty() && file.other_metas.empty();
  for (auto& [address, report] : reports) {
    is_alone &= !report.state || (report.state->is_leader && report.state->services.empty());
    all.push_back(std::move(report));
  }
  return is_alone ? std::vector<ServiceReport>() : all;
}

}  // namespace stokefs
