// The requests about on-demand versions.
#include "meta/server/requests.h"

namespace stokefs {
namespace {

// A loader changes its key whenever this does, so a grant that has ended gets nothing more from it.
Id readers_of(const MetaState& state, const Id& version) {
  const wire::VersionInfoData* info = state.versions.find(version);
  Hasher readers;
  readers.add(state.grants.last_revoked());  // It may have come and gone between two reports.
  for (const wire::GrantData& grant : state.grants.list()) {
    const auto rights = state.grants.rights_of(grant.id);
    if (info != nullptr && rights && (*rights)->may_read(info->name)) {
      readers.add(grant.id);
    }
  }
  return readers.result();
}

}  // namespace

void serve_loads(RpcServer& server, MetaState& state) {
  server.answer(meta_rpc::kPutRecipes, [&state](const auto& request) {
    return empty_reply(state.loads.put_recipes(request));
  });
  answer_by_rights(
      server, state.grants, meta_rpc::kReportLoader,
      [&state](const auto& report, const Rights& rights) -> Result<wire::LoaderOrdersData> {
        const wire::VersionInfoData* version = state.versions.find(report.version);
        const Allowance allowance =
            state.owners.allowance(rights, version == nullptr ? 1 : version->replicas);
        wire::LoaderOrdersData orders = TRY(state.loads.hear(report, allowance));
        orders.rights = readers_of(state, report.version);
        return orders;
      });
  server.handle(meta_rpc::kWitness,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  if (request.witnesses.empty()) {
                    exchange->reply(state.loads.witness(request));
                  } else {
                    reply_when_durable(state.syncer, exchange, state.loads.witness(request));
                  }
                });
  server.answer(meta_rpc::kCommitLoaded,
                [&state](const auto& request) { return empty_reply(state.loads.commit(request)); });
  server.handle(meta_rpc::kListLoads, [&state](const auto&, const Buffer&, const auto& exchange) {
    wire::LoadsData listed = state.loads.list();
    std::erase_if(listed.loads, [&](const wire::LoadStateData& load) {
      return !state.authorizer.may_read(exchange->peer(), load.backing->version);
    });
    exchange->reply(Result(std::move(listed)));
  });
}

}  // namespace stokefs
