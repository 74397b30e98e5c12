#include "client/retire.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/health.h"
#include "cli/progress_meter.h"
#include "client/cluster.h"

namespace stokefs::cli {
namespace {

class Retire final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("STORE", "", name_, "Its address or id, as status shows them").required(),
            flag("--force", force_,
                 "Accept fewer replicas; if the store is down, give up what it alone has"),
            flag("--cancel", cancel_, "Put the store back in service").excluding("--force"),
            seconds("--timeout", timeout_, "How long to wait for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster =
        TRY(Cluster::connect(TRY(choice.read()), std::min(timeout_, kCommandPatience)));
    const wire::StoreInfoData store = TRY(find_store(cluster->catalog(), name_));
    if (cancel_) {
      TRY(cluster->meta().ask(meta_rpc::kRetire, {.store = store.id}, timeout_));
    } else {
      ProgressMeter meter("retiring");
      TRY(within("cannot retire the store at " + store.address,
                 retire(cluster->clients(), store, force_, timeout_, meter)));
    }
    TRY(cluster->watcher().fetch(timeout_));
    const wire::CatalogData& catalog = cluster->catalog();
    if (json_) {
      print_json({{"address", store.address},
                  {"id", store.id.hex()},
                  {"retired", !cancel_},
                  {"ailing", ailing_json(catalog)}});
    } else if (cancel_) {
      fmt::print("The store at {} is in service.\n", store.address);
    } else if (force_ && !catalog.ailing.empty()) {
      fmt::print(
          "The store at {} has been given up. Keep its disk if you want back what is lost.\n",
          store.address);
      print_ailing(catalog);
    } else {
      fmt::print("The store at {} holds nothing that is needed, and can be removed.\n",
                 store.address);
    }
    return {};
  }

 private:
  std::string name_;
  bool force_ = false;
  bool cancel_ = false;
  Duration timeout_ = 60s;
  bool json_ = false;
};

}  // namespace

CommandEntry retire_command() {
  return {"retire", "Move a store's data to the others, so that it can be removed",
          std::make_shared<Retire>()};
}

}  // namespace stokefs::cli
