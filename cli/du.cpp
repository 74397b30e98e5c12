#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

std::string_view kind_of_owner(const wire::UsageData& usage) {
  if (usage.owner == meta_rpc::kKeyOwner) {
    return "key";
  }
  if (usage.owner.empty()) {
    return "none";
  }
  return usage.grants.empty() ? "ended" : "grant";
}

std::string owner_in_words(const wire::UsageData& usage) {
  const std::string_view kind = kind_of_owner(usage);
  if (kind == "key" || kind == "none") {
    return kind == "key" ? "the cluster's key" : "nobody";
  }
  return (usage.label.empty() ? usage.owner.hex().substr(0, 12) : quote(usage.label)) +
         (kind == "ended" ? " (no grant)" : "");
}

class Du final : public Command {
 public:
  std::vector<Option> options() override {
    return {flag("--names", lists_names_, "Also list each owner's versions, volumes and stages"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    auto owners = TRY(cluster->meta().ask(meta_rpc::kListUsage, {}, kCommandPatience)).owners;
    std::ranges::sort(owners, [](const wire::UsageData& one, const wire::UsageData& other) {
      return std::tie(other.used_bytes, one.owner) < std::tie(one.used_bytes, other.owner);
    });
    if (json_) {
      print_as_json(owners);
    } else if (owners.empty()) {
      fmt::print(stderr, "Nobody holds anything.\n");
    } else {
      print_as_table(owners);
    }
    return {};
  }

 private:
  static void print_as_json(const std::vector<wire::UsageData>& owners) {
    Json list = Json::array();
    for (const wire::UsageData& usage : owners) {
      Json grants = Json::array();
      std::ranges::transform(usage.grants, std::back_inserter(grants), &Id::hex);
      list.push_back({{"kind", kind_of_owner(usage)},
                      {"label", usage.label},
                      {"grants", grants},
                      {"used_bytes", usage.used_bytes},
                      {"space_bytes", usage.space_bytes == 0 ? Json() : Json(usage.space_bytes)},
                      {"versions", usage.versions},
                      {"volumes", usage.volumes},
                      {"stages", usage.stages}});
    }
    print_json({{"owners", list}});
  }

  void print_as_table(const std::vector<wire::UsageData>& owners) const {
    std::vector<std::vector<std::string>> rows{
        {"OWNER", "USED", "SPACE", "VERSIONS", "VOLUMES", "UNFINISHED STAGES"}};
    for (const wire::UsageData& usage : owners) {
      rows.push_back({owner_in_words(usage), format_size(usage.used_bytes),
                      usage.space_bytes == 0 ? "-" : format_size(usage.space_bytes),
                      std::to_string(usage.versions.size()), std::to_string(usage.volumes.size()),
                      std::to_string(usage.stages.size())});
      const size_t longest =
          std::max({usage.versions.size(), usage.volumes.size(), usage.stages.size()});
      for (size_t i = 0; lists_names_ && i < longest; ++i) {
        const auto cell = [i](const auto& names) { return i < names.size() ? names[i] : ""; };
        rows.push_back({"", "", "", cell(usage.versions), cell(usage.volumes), cell(usage.stages)});
      }
    }
    print_table(rows);
  }

  bool lists_names_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry du_command() {
  return {"du", "Show how much of the pool each owner holds", std::make_shared<Du>()};
}

}  // namespace stokefs::cli
