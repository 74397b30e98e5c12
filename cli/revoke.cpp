#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/named_grant.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr Duration kSpreadingTime = 10s;
constexpr Duration kPause = 50ms;

class Revoke final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("GRANT", "", named_, kGrantNamingHelp).required(), json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const auto list = [&] {
      return cluster->meta().ask(meta_rpc::kListGrants, {}, kCommandPatience);
    };
    const std::vector<wire::GrantData> found = TRY(find_grants(named_, TRY(list()).grants));
    if (found.size() > 1) {
      return fail(Errc::not_found,
                  "{} stands for several grants; give an id.\nSee: stokefs grant --list",
                  quote(named_));
    }
    const Id grant = found.front().id;
    TRY(cluster->meta().ask(meta_rpc::kRevoke, {.grant = grant}, kCommandPatience));

    std::vector<wire::StoreInfoData> lagging = TRY(list()).lagging;
    for (const Deadline end = Clock::now() + kSpreadingTime;
         std::ranges::any_of(lagging, &wire::StoreInfoData::up) && Clock::now() < end;) {
      cluster->loop().run_for(kPause);
      lagging = TRY(list()).lagging;
    }
    Json unaware = Json::array();
    for (const wire::StoreInfoData& store : lagging) {
      if (store.up || store.needed_bytes > 0) {
        unaware.push_back(store.address);
        fmt::print(stderr,
                   "warning: the store at {} has not heard. If it still runs, the grant can read "
                   "from it until it does.\n",
                   store.address);
      }
    }
    json_ ? print_json({{"revoked", grant.hex()}, {"unaware_stores", unaware}})
          : fmt::print("The grant {} has ended.\n", grant.hex());
    return {};
  }

 private:
  std::string named_;
  bool json_ = false;
};

}  // namespace

CommandEntry revoke_command() {
  return {"revoke", "End a grant, also for the mounts that are using it",
          std::make_shared<Revoke>()};
}

}  // namespace stokefs::cli
