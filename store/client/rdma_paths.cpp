#include "store/client/rdma_paths.h"

#include <algorithm>

#include "store/protocol/protocol.h"

namespace stokefs {
namespace {

constexpr Duration kTrialPatience = 10s;  // The kernel sends a lost request again after 4.3 s.
constexpr size_t kMostWays = 16;

}  // namespace

void RdmaPaths::reset(const wire::StoreInfoData& store) {
  store_ = store.id;
  ways_.clear();
  has_been_used_ = has_passed_trial_ = false;
  last_failure_.clear();
  std::vector<std::string> hosts = store.rdma_hosts;
  if (const auto address = Address::parse(store.address); address && hosts.empty()) {
    hosts.push_back(address->host);
  }
  if (store.rdma_port == 0 || hosts.empty()) {
    return;
  }
  hosts.resize(std::min(hosts.size(), kMostWays));
  const size_t first = Id::random().low % hosts.size();
  for (size_t i = 0; i < hosts.size(); ++i) {
    ways_.push_back(std::make_unique<Way>(loop_, hosts[(first + i) % hosts.size()]));
  }
  ways_.front()->is_usable = true;
}

size_t RdmaPaths::usable_count() const {
  return std::ranges::count_if(ways_, [](const auto& way) { return way->is_usable; });
}

std::string RdmaPaths::choose(size_t turn) {
  if (!std::exchange(has_been_used_, true)) {
    for (size_t i = 1; i < ways_.size(); ++i) {
      test_after(*ways_[i], 0s);
    }
  }
  const size_t usable = usable_count();
  if (usable == 0) {
    return ways_.empty() ? "" : ways_[failures_ % ways_.size()]->host;
  }
  size_t left = turn % usable;
  return (*std::ranges::find_if(ways_,
                                [&](const auto& way) { return way->is_usable && left-- == 0; }))
      ->host;
}

void RdmaPaths::fail(const std::string& host, std::string_view reason) {
  ++failures_;
  last_failure_ = fmt::format("{}: {}", host, reason);
  for (const auto& way : ways_) {
    if (way->host == host && std::exchange(way->is_usable, false)) {
      // A link can pass every trial and still fail under load.
      if (Clock::now() - way->resumed >= kMaxTrialPause) {
        way->pauses.reset();
      }
      test_after(*way, with_jitter(way->pauses.next()));
    }
  }
}

void RdmaPaths::test_after(Way& way, Duration pause) {
  way.next_trial.start(pause, [this, &way] {
    way.trial = hooks_.connect(way.host);
    way.trial->call(store_rpc::kSample, {.store = store_}, Clock::now() + kTrialPatience,
                    [this, &way](const auto& reply) {
                      if (reply) {
                        on_passed(way);
                      } else {
                        test_after(way, with_jitter(way.pauses.next()));
                      }
                    });
  });
}

void RdmaPaths::on_passed(Way& way) {
  // Readers need not go on waiting for the one that was only trusted.
  if (Way& trusted = *ways_.front(); !std::exchange(has_passed_trial_, true) && trusted.is_usable &&
                                     !hooks_.is_connected(trusted.host)) {
    trusted.is_usable = false;
    test_after(trusted, 0s);
  }
  way.is_usable = true;
  way.resumed = Clock::now();
  way.trial->reconnect();  // With no call, that just closes it.
  if (usable_count() == 1) {
    hooks_.on_first();
  }
}

}  // namespace stokefs
