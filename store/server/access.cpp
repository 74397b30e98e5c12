#include "store/server/access.h"

namespace stokefs {
namespace {

constexpr Duration kAccessPatience = 2s;

Result<void> to_be_repeated(const Error& error) {
  return error.code == Errc::timed_out
             ? fail(Errc::unavailable, "it cannot check the grant: {}", error.message)
             : error;
}

}  // namespace

void Access::hear(const Id& revision) {
  if (!revision.empty() && revision != revision_ && waiting_.empty()) {
    waiting_.emplace_back([](const auto&) {});
    fetch();
  }
}

uint32_t Access::weight_of(const Id& grant) const {
  const auto found = grants_.find(grant);
  return found == grants_.end() ? 1 : found->second.weight;
}

Result<void> Access::judge(const Id& grant, const Id& owner) const {
  if (grant.empty()) {
    return {};
  }
  const auto found = grants_.find(grant);
  if (found == grants_.end()) {
    return meta_rpc::revoked();
  }
  const auto name = names_.find(owner);
  const auto covers = [&](const std::string& prefix) { return name->second.starts_with(prefix); };
  return owner.empty() || found->second.owners.contains(owner) ||
                 (name != names_.end() && std::ranges::any_of(found->second.prefixes, covers))
             ? Result<void>()
             : fail(Errc::denied, "the grant does not allow reading it");
}

void Access::check_read(const Id& grant, const Id& owner, Callback<void> done) {
  if (judge(grant, owner)) {
    done({});
    return;
  }
  waiting_.emplace_back([this, grant, owner, done = std::move(done)](const Result<void>& fetched) {
    done(fetched ? judge(grant, owner) : fetched);
  });
  fetch();
}

void Access::check_put(const wire::PutCheckData& put, Callback<void> done) {
  if (put.grant.empty()) {
    done({});
    return;
  }
  meta_.call(meta_rpc::kCheckPut, put, Clock::now() + kAccessPatience,
             [done = std::move(done)](const auto& reply) {
               done(reply ? Result<void>() : to_be_repeated(reply.error()));
             });
}

void Access::fetch() {
  if (waiting_.empty() || std::exchange(is_fetching_, true)) {
    return;
  }
  meta_.call(
      meta_rpc::kGetAccess, {.known = revision_}, Clock::now() + kAccessPatience,
      lifetime_.guard([this, callers = std::exchange(waiting_, {})](const auto& reply) {
        if (reply && std::exchange(revision_, reply->body.revision) != reply->body.revision) {
          grants_.clear();
          for (const wire::AccessData& each : reply->body.grants) {
            grants_[each.grant] = {
                std::max(each.weight, 1U), {each.owners.begin(), each.owners.end()}, each.prefixes};
          }
          names_.clear();
          for (const wire::NamedData& each : reply->body.named) {
            names_[each.id] = each.name;
          }
        }
        for (const Callback<void>& done : callers) {
          done(reply ? Result<void>() : to_be_repeated(reply.error()));
        }
        is_fetching_ = false;
        fetch();
      }));
}

}  // namespace stokefs
