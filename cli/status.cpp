#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/health.h"
#include "client/cluster.h"
#include "core/text.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::cli {
namespace {

size_t stores_up(const wire::CatalogData& catalog) {
  return std::ranges::count(catalog.stores, true, &wire::StoreInfoData::up);
}

std::string remark_on(const wire::StoreInfoData& store) {
  if (store.leaving != wire::Leaving::no) {
    return store.needed_bytes > 0 ? "retiring" : "retired";
  }
  return store.unknown_bytes > 0 ? format_size(store.unknown_bytes) + " unknown" : "";
}

class Status final : public Command {
 public:
  std::vector<Option> options() override {
    return {{"--wait-stores", "N", "First wait until the cluster answers and N stores are up",
             [this](const std::string& given) -> Result<void> {
               wanted_ = parse_number<size_t>(given);
               return wanted_ ? Result<void>()
                              : fail(Errc::invalid, "{} is not a count", quote(given));
             }},
            seconds("--timeout", timeout_, "How long --wait-stores waits"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const Deadline deadline = Clock::now() + timeout_;
    const ClusterFile file = TRY(wanted_ ? choice.await(timeout_) : choice.read());
    const auto cluster = TRY(Cluster::connect(
        file, wanted_ ? deadline - Clock::now() : std::min(timeout_, kCommandPatience)));
    const size_t wanted = wanted_.value_or(0);
    Timer limit(cluster->loop());
    limit.start(deadline - Clock::now(), [] {});
    cluster->watcher().watch();
    cluster->loop().run_until(
        [&] { return stores_up(cluster->catalog()) >= wanted || !limit.running(); });

    TRY(cluster->watcher().await_health(std::min(deadline - Clock::now(), kCommandPatience)));
    scratch::VolumesData listed;
    if (!cluster->catalog().ailing.empty()) {
      listed = TRY(cluster->meta().ask(scratch::kListVolumes, {}, kCommandPatience));
    }
    print(file, cluster->catalog(), listed.volumes);
    if (const size_t up = stores_up(cluster->catalog()); up < wanted) {
      return fail(Errc::timed_out,
                  "after {}, {} of {} stores are up.\nLook at the logs of the others.",
                  format_duration(timeout_), up, wanted);
    }
    return {};
  }

 private:
  void print(const ClusterFile& file, const wire::CatalogData& catalog,
             const std::vector<scratch::VolumeData>& volumes) const {
    Json stores = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"STORE", "HOST", "STATE", "TRANSPORT", "USED", "CAPACITY", "SPEED", ""}};
    for (const wire::StoreInfoData& store : catalog.stores) {
      const char* state = store.up ? "up" : "down";
      stores.push_back({{"address", store.address},
                        {"state", state},
                        {"transport", store.transport},
                        {"used_bytes", store.used_bytes},
                        {"capacity_bytes", store.capacity_bytes},
                        {"host", store.host},
                        {"id", store.id.hex()},
                        {"speed_bytes_per_s", store.speed_bytes_per_s},
                        {"read_bytes", store.read_bytes},
                        {"unknown_bytes", store.unknown_bytes},
                        {"retiring", store.leaving != wire::Leaving::no}});
      rows.push_back(
          {store.address, store.host, state, store.transport, format_size(store.used_bytes),
           format_size(store.capacity_bytes),
           store.speed_bytes_per_s > 0 ? format_size(store.speed_bytes_per_s) + "/s" : "?",
           remark_on(store)});
    }
    if (json_) {
      Json ailing_volumes = Json::array();
      for (const scratch::VolumeData& volume : volumes) {
        if (const Health health(catalog, volume.id); !health.is_ok()) {
          ailing_volumes.emplace_back(Json{{"name", volume.name}}).update(health.json());
        }
      }
      print_json({{"meta", file.meta.text()},
                  {"stores", stores},
                  {"ailing", ailing_json(catalog)},
                  {"ailing_volumes", ailing_volumes}});
      return;
    }
    fmt::print("The metadata service at {} has {} and {}.\n", file.meta.text(),
               count_of(catalog.versions.size(), "version"), count_of(stores.size(), "store"));
    if (!stores.empty()) {
      print_table(rows);
    }
    print_ailing(catalog);
    for (const scratch::VolumeData& volume : volumes) {
      print_ailment("The volume " + volume.name, Health(catalog, volume.id), volume.replicas);
    }
  }

  std::optional<size_t> wanted_;
  Duration timeout_ = 60s;
  bool json_ = false;
};

}  // namespace

CommandEntry status_command() {
  return {"status", "Show the stores, and the datasets that are degraded or lost",
          std::make_shared<Status>()};
}

}  // namespace stokefs::cli
