#include "client/use_reporter.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr Duration kReleasePatience = 500ms;

}  // namespace

UseReporter::UseReporter(Clients& clients, const Id& client)
    : clients_(clients), client_(client), next_report_(clients.loop()) {}

void UseReporter::use_until(const Id& version, Deadline until) {
  const auto [use, is_new] = used_until_.try_emplace(version, until);
  use->second = std::max(use->second, until);
  if (is_new) {
    report();
  }
}

void UseReporter::report() {
  if (used_until_.empty()) {
    return;
  }
  const Deadline now = Clock::now();
  std::erase_if(used_until_, [&](const auto& use) { return use.second <= now; });
  wire::UseRequestData request{.client = client_, .host = host_name()};
  for (const auto& [version, until] : used_until_) {
    request.versions.push_back(version);
  }
  clients_.meta().call(meta_rpc::kUse, request, now + meta_rpc::kUseInterval, [](const auto&) {});
  next_report_.start(meta_rpc::kUseInterval, [this] { report(); });
}

void UseReporter::release() {
  bool is_done = false;
  release([&is_done] { is_done = true; });
  clients_.loop().run_until([&] { return is_done; });
}

void UseReporter::release(Action done) {
  next_report_.cancel();
  used_until_.clear();
  // If this is not heard, the last report lapses by itself.
  clients_.meta().call(meta_rpc::kUse, {.client = client_}, Clock::now() + kReleasePatience,
                       [done = std::move(done)](const auto&) { done(); });
}

}  // namespace stokefs
