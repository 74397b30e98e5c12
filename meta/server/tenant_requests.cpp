// The requests about grants and jobs.
#include "meta/server/requests.h"

namespace stokefs {

void serve_tenants(RpcServer& server, MetaState& state) {
  state.authorizer.guard(server);
  server.answer(meta_rpc::kGrant,
                [&state](const auto& grant) { return empty_reply(state.grants.add(grant)); });
  server.answer(meta_rpc::kChangeGrant, [&state](const auto& grant) -> Result<wire::EmptyData> {
    TRY(state.grants.rights_of(grant.id));  // It may have been revoked meanwhile.
    return empty_reply(state.grants.add(grant));
  });
  server.answer(meta_rpc::kRevoke, [&state](const auto& request) -> Result<wire::EmptyData> {
    TRY(state.grants.revoke(request.grant));
    state.swarms.disband(request.grant);
    return wire::EmptyData();
  });
  server.answer(meta_rpc::kListGrants, [&state](const auto&) {
    wire::GrantsData reply{.grants = state.grants.list(), .lagging = state.stores.list()};
    std::erase_if(reply.lagging,
                  [&state](const auto& store) { return !state.grants.may_lag(store.id); });
    return reply;
  });
  answer_by_rights(
      server, state.grants, meta_rpc::kListUsage,
      [&state](const auto&, const Rights& rights) { return state.owners.list(rights); });
  server.answer(meta_rpc::kGetAccess,
                [&state](const auto& request) { return state.grants.access(request.known); });
  server.answer(meta_rpc::kCheckPut,
                [&state](const auto& put) { return empty_reply(state.authorizer.check_put(put)); });
  server.handle(meta_rpc::kAgree,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  exchange->reply(state.jobs.agree(request, exchange->peer().grant));
                });
}

}  // namespace stokefs
