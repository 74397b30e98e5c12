#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

constexpr Duration kRemovalPatience = 60s;

class Rm final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("NAME[@N]", "", name_, "A dataset, or version N of it").required(),
            flag("--all-versions", all_versions_, "Allow NAME to mean several versions"),
            flag("--unfinished", unfinished_, "Only NAME's interrupted stages, and no version")
                .excluding("--all-versions"),
            flag("--force", force_, "Even if it is pinned, or in use; its readers then get errors"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const VersionName name = TRY(VersionName::parse(name_));
    if (name.number && (all_versions_ || unfinished_)) {
      return fail(Errc::invalid, "{} is one version.\nWith {}, write just {}.", name_,
                  unfinished_ ? "--unfinished" : "--all-versions", name.name);
    }
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    wire::RemoveRequestData request{.versions = TRY(stopped_stages(*cluster, name)),
                                    .force = force_};
    const size_t stages = request.versions.size();
    if (stages == 0 && unfinished_) {
      return fail(Errc::not_found,
                  "{} has no interrupted stage.\nOne that was killed counts as such after {}.",
                  quote(name.name), format_duration(meta_rpc::kStageStoppedAfter));
    }
    if (stages == 0 || name.number) {
      TRY(name.find(cluster->catalog().versions));
    }
    std::vector<std::string> labels;
    for (const wire::VersionInfoData& version : cluster->catalog().versions) {
      if (!unfinished_ && version.name == name.name &&
          version.number == name.number.value_or(version.number)) {
        request.versions.push_back(version.id);
        labels.push_back(label_of(version));
      }
    }
    if (labels.size() > 1 && !all_versions_) {
      return fail(Errc::conflict, "{} has {} versions.\nName one, as in {}, or add --all-versions.",
                  quote(name.name), labels.size(), labels.front());
    }
    TRY(within("cannot remove " + quote(name_),
               cluster->meta().ask(meta_rpc::kRemove, request, kRemovalPatience)));
    if (json_) {
      print_json({{"removed", labels}});
      return {};
    }
    for (const std::string& label : labels) {
      fmt::print("removed {}\n", label);
    }
    if (stages > 0) {
      fmt::print(stderr, "removed {} of {}\n", count_of(stages, "interrupted stage"), name.name);
    }
    return {};
  }

 private:
  // They may share a version's blobs, and would keep its space from coming back.
  static Result<std::vector<Id>> stopped_stages(Cluster& cluster, const VersionName& name) {
    std::vector<Id> stopped;
    const auto versions =
        std::ranges::count(cluster.catalog().versions, name.name, &wire::VersionInfoData::name);
    for (const auto& upload :
         TRY(cluster.meta().ask(meta_rpc::kListUploads, {.name = name.name}, kCommandPatience))
             .uploads) {
      if (!meta_rpc::is_running(upload) && (!name.number || versions == 1)) {
        stopped.push_back(upload.id);
      }
    }
    return stopped;
  }

  std::string name_;
  bool all_versions_ = false;
  bool unfinished_ = false;
  bool force_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry rm_command() {
  return {"rm", "Remove a dataset, or one version of it", std::make_shared<Rm>()};
}

}  // namespace stokefs::cli
