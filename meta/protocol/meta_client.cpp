#include "meta/protocol/meta_client.h"

namespace stokefs {
namespace {

constexpr Duration kAvoidedFor = 4s;

// A standby that still names a leader so long after it was left for silence has heard from it
// since. It may see a last write half a second late, and names its writer for 1.25 s more.
constexpr Duration kNamedInVainFor = 1100ms;

}  // namespace

MetaClient::MetaClient(Transport& transport, ClusterFile cluster)
    : RpcClient(transport.loop(), cluster.credential, "the metadata service",
                [this, &transport] { return Route{&transport, current_ = next_address()}; }),
      file_(std::move(cluster)),
      current_(file_.meta) {
  list_candidates();
}

// Replies leave in order, so any urgent one will do.
void MetaClient::hasten_replies() {
  call(meta_rpc::kDescribeService, {}, Clock::now() + 1s, [](const auto&) {});
}

void MetaClient::learn_of(const std::vector<std::string>& services) {
  if (services != learnt_) {
    learnt_ = services;
    list_candidates();
  }
}

void MetaClient::list_candidates() {
  std::vector<Address> named = file_.all_metas();
  for (const std::string& text : learnt_) {
    if (const auto address = Address::parse(text)) {
      named.push_back(*address);
    }
  }
  candidates_.clear();
  for (const Address& address : named) {
    if (std::ranges::count(candidates_, address) == 0) {
      candidates_.push_back(address);
    }
  }
  set_has_alternatives(candidates_.size() > 1);
}

void MetaClient::read_file_again() {
  const auto now = ClusterFile::read(file_.path);
  if (now && now->credential.key.matches(file_.credential.key.bytes)) {
    file_.meta = now->meta;
    file_.other_metas = now->other_metas;
    list_candidates();
  }
}

Address MetaClient::next_address() {
  if (!std::exchange(has_tried_, true)) {
    return current_;
  }
  read_file_again();
  const Deadline now = Clock::now();
  std::erase_if(avoided_until_, [now](const auto& each) { return each.second <= now; });
  const Error& ending = last_ending();
  if (ending.code == Errc::timed_out) {
    avoided_until_[current_.text()] = now + kAvoidedFor;
  }
  if (const auto leader = Address::parse(ending.message);
      ending.code == Errc::not_leader && leader && *leader != current_) {
    if (std::ranges::count(learnt_, ending.message) == 0) {
      learnt_.push_back(ending.message);
      list_candidates();
    }
    const auto avoided = avoided_until_.find(ending.message);
    if (avoided == avoided_until_.end() || now + kAvoidedFor - avoided->second > kNamedInVainFor) {
      return *leader;
    }
  }
  const auto place = std::ranges::find(candidates_, current_);
  if (place != candidates_.end() && ending.code == Errc::unavailable && was_last_served()) {
    return current_;
  }
  const size_t first = place == candidates_.end() ? 0 : place - candidates_.begin() + 1;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const Address& address = candidates_[(first + i) % candidates_.size()];
    if (!avoided_until_.contains(address.text())) {
      return address;
    }
  }
  return candidates_[first % candidates_.size()];
}

}  // namespace stokefs
