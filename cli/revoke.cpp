#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr size_t kLeastDigits = 6;
constexpr Duration kSpreadingTime = 10s;
constexpr Duration kPause = 50ms;

class Revoke final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("GRANT", "", named_,
                 "Its cluster file, its label, its id, or the id's first six digits")
                .required(),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const auto list = [&] {
      return cluster->meta().ask(meta_rpc::kListGrants, {}, kCommandPatience);
    };
    const Id grant = TRY(find(TRY(list()).grants));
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
  Result<Id> find(const std::vector<wire::GrantData>& grants) const {
    std::string digits = lower_case(named_);
    if (std::error_code unknown; std::filesystem::exists(named_, unknown) &&
                                 !std::filesystem::is_directory(named_, unknown)) {
      const Id held = TRY(ClusterFile::read(named_)).credential.self.grant;
      if (held.empty()) {
        return fail(Errc::invalid, "{} has a cluster's own key, which cannot be revoked",
                    quote(named_));
      }
      digits = held.hex();
    }
    std::vector<Id> found;
    for (const wire::GrantData& grant : grants) {
      if ((digits.size() >= kLeastDigits && grant.id.hex().starts_with(digits)) ||
          (!named_.empty() && grant.label == named_)) {
        found.push_back(grant.id);
      }
    }
    if (found.size() != 1) {
      return fail(Errc::not_found, "{} {}.\nSee: stokefs grant --list", quote(named_),
                  found.empty() ? "is no grant of this cluster, or has already ended"
                                : "stands for several grants; give an id");
    }
    return found.front();
  }

  std::string named_;
  bool json_ = false;
};

}  // namespace

CommandEntry revoke_command() {
  return {"revoke", "End a grant, also for the mounts that are using it",
          std::make_shared<Revoke>()};
}

}  // namespace stokefs::cli
