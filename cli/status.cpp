#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/health.h"
#include "client/cluster.h"
#include "client/meta_services.h"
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

Json services_json(std::span<const ServiceReport> services) {
  Json list = Json::array();
  for (const ServiceReport& service : services) {
    const std::string trouble = service.trouble();
    list.push_back(
        {{"address", service.address},
         {"role", service.role()},
         {"lag_seconds",
          service.state ? Json(static_cast<double>(service.state->lag_ms) / 1000) : Json()},
         {"trouble", trouble.empty() ? Json() : Json(trouble)}});
  }
  return list;
}

void print_services(std::span<const ServiceReport> services) {
  std::vector<std::vector<std::string>> rows{{"METADATA SERVICE", "ROLE", "LAG", ""}};
  for (const ServiceReport& service : services) {
    const std::string trouble = service.trouble();
    rows.push_back({service.address, std::string(service.role()),
                    service.state && !service.state->is_leader
                        ? format_duration(service.state->lag_ms * 1ms)
                        : "-",
                    trouble.substr(0, trouble.find('\n'))});
  }
  if (!services.empty()) {
    print_table(rows);
  }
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
    auto connected = Cluster::connect(
        file, wanted_ ? deadline - Clock::now() : std::min(timeout_, kCommandPatience));
    if (!connected && connected.error().code == Errc::timed_out) {
      const std::vector<ServiceReport> services = TRY(ask_meta_services(file, {}));
      if (json_ && !services.empty()) {
        print_json({{"meta", nullptr}, {"services", services_json(services)}});
      } else {
        print_services(services);
      }
    }
    const auto cluster = TRY(std::move(connected));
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
    std::vector<ServiceReport> services;
    if (!cluster->catalog().services.empty()) {
      services = TRY(ask_meta_services(file, cluster->catalog().services));
    }
    print(cluster->meta().address(), cluster->catalog(), listed.volumes, services);
    if (const size_t up = stores_up(cluster->catalog()); up < wanted) {
      return fail(Errc::timed_out,
                  "after {}, {} of {} stores are up.\nLook at the logs of the others.",
                  format_duration(timeout_), up, wanted);
    }
    return {};
  }

 private:
  void print(const Address& meta, const wire::CatalogData& catalog,
             const std::vector<scratch::VolumeData>& volumes,
             std::span<const ServiceReport> services) const {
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
                        {"retiring", store.leaving != wire::Leaving::no},
                        {"rdma_addresses", store.rdma_hosts}});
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
      print_json({{"meta", meta.text()},
                  {"stores", stores},
                  {"ailing", ailing_json(catalog)},
                  {"ailing_volumes", ailing_volumes},
                  {"services", services_json(services)},
                  {"rebalancing", catalog.is_rebalancing},
                  {"rebalancing_bytes", catalog.moving_bytes}});
      return;
    }
    fmt::print("The metadata service at {} has {} and {}.\n", meta.text(),
               count_of(catalog.versions.size(), "version"), count_of(stores.size(), "store"));
    if (!stores.empty()) {
      print_table(rows);
    }
    print_services(services);
    if (catalog.is_rebalancing) {
      fmt::print("Rebalancing has about {} left to move.\n", format_size(catalog.moving_bytes));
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
  return {"status", "Show the servers, and the datasets that are degraded or lost",
          std::make_shared<Status>()};
}

}  // namespace stokefs::cli
