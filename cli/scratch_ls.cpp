#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/health.h"
#include "cli/volume.h"
#include "client/cluster.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

std::string drain_in_words(const scratch::VolumeData& volume) {
  if (volume.target.empty() || volume.is_restoring) {
    return volume.is_restoring ? "restoring" : "-";
  }
  return volume.undrained_files == 0 ? "none" : undrained_in_words(volume);
}

class ScratchLs final : public Command {
 public:
  std::vector<Option> options() override { return {json_flag(json_)}; }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    TRY(cluster->watcher().await_health());
    const auto listed = TRY(cluster->meta().ask(scratch::kListVolumes, {}, kCommandPatience));
    Json volumes = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"VOLUME", "USED", "QUOTA", "REPLICAS", "HEALTH", "MOUNTS", "UNDRAINED", "DRAINS TO"}};
    for (size_t i = 0; i < std::min(listed.volumes.size(), listed.states.size()); ++i) {
      const scratch::ListedVolume volume{listed.volumes[i], listed.states[i]};
      const scratch::VolumeData& record = volume.record;
      const Health health(cluster->catalog(), record.id);
      Json& json = volumes.emplace_back(settings_json(record));
      json.update({{"used_bytes", record.used_bytes},
                   {"inodes", record.inodes},
                   {"created_unix_s", record.created_unix_s},
                   {"restoring", record.is_restoring},
                   {"mounts", volume.state.mounts}});
      json.update(health.json());
      json.update(drain_json(volume));
      rows.push_back({record.name, format_size(record.used_bytes),
                      record.quota_bytes == 0 ? "-" : format_size(record.quota_bytes),
                      std::to_string(record.replicas), health.word(),
                      std::to_string(volume.state.mounts.size()), drain_in_words(record),
                      record.target.empty() ? "-" : record.target});
    }
    if (json_) {
      print_json({{"volumes", volumes}});
    } else if (volumes.empty()) {
      fmt::print(stderr, "There are no volumes. Make one with: stokefs scratch create VOLUME\n");
    } else {
      print_table(rows);
    }
    return {};
  }

 private:
  bool json_ = false;
};

}  // namespace

CommandEntry scratch_ls_command() {
  return {"scratch ls", "List the volumes", std::make_shared<ScratchLs>()};
}

}  // namespace stokefs::cli
