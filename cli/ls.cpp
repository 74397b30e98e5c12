#include <algorithm>
#include <array>
#include <ctime>
#include "cli/command.h"
#include "cli/health.h"
#include "core/text.h"
#include "fs/client/cluster.h"
#include "meta/dataset_name.h"

namespace stokefs::cli {
namespace {

std::string local_time(time_t unix_s) {
  tm parts{};
  if (localtime_r(&unix_s, &parts) == nullptr) {
    return "?";
  }
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M", &parts)};
}

class Ls final : public Command {
 public:
  std::vector<Option> options() override { return {json_flag(json_)}; }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    TRY(cluster->await_health());
    const wire::CatalogData& catalog = cluster->catalog();
    Json listed = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"DATASET", "FILES", "SIZE", "STAGED", "REPLICAS", "HEALTH", ""}};
    for (const wire::VersionInfoData& version : catalog.versions) {
      const bool in_use = std::ranges::count(catalog.in_use, version.id) > 0;
      listed.push_back({{"name", version.name},
                        {"version", version.number},
                        {"files", version.files},
                        {"bytes", version.bytes},
                        {"staged_unix_s", version.staged_unix_s},
                        {"source", version.source},
                        {"in_use", in_use},
                        {"replicas", version.replicas}});
      const Health health(catalog, version.id);
      listed.back().update(health.json());
      rows.push_back({label_of(version), std::to_string(version.files), format_size(version.bytes),
                      local_time(version.staged_unix_s), std::to_string(version.replicas),
                      health.word(), in_use ? "in use" : ""});
    }
    if (json_) {
      print_json({{"datasets", listed}});
    } else if (listed.empty()) {
      fmt::print(stderr, "There are no datasets. Add one with: stokefs stage FOLDER NAME\n");
    } else {
      print_table(rows);
    }
    return {};
  }

 private:
  bool json_ = false;
};

}  // namespace

CommandEntry ls_command() {
  return {"ls", "List the datasets and their versions", std::make_shared<Ls>()};
}

}  // namespace stokefs::cli
