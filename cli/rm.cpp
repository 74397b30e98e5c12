#include "cli/command.h"
#include "cli/output.h"
#include "core/text.h"
#include "fs/client/cluster.h"
#include "meta/dataset_name.h"

namespace stokefs::cli {
namespace {

constexpr Duration kRemovalPatience = 60s;

class Rm final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("NAME[@N]", "", name_, "A dataset, or version N of it").required(),
            flag("--all-versions", all_versions_, "Allow NAME to mean several versions"),
            flag("--force", force_, "Even if it is in use; its readers then get errors"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const VersionName name = TRY(VersionName::parse(name_));
    if (name.number && all_versions_) {
      return fail(Errc::invalid, "{} is one version.\nWith --all-versions, write just {}.", name_,
                  name.name);
    }
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    TRY(name.find(cluster->catalog().versions));
    wire::RemoveRequestData request{.force = force_};
    std::vector<std::string> labels;
    for (const wire::VersionInfoData& version : cluster->catalog().versions) {
      if (version.name == name.name && version.number == name.number.value_or(version.number)) {
        request.versions.push_back(version.id);
        labels.push_back(label_of(version));
      }
    }
    if (labels.size() > 1 && !all_versions_) {
      return fail(Errc::conflict, "{} has {} versions.\nName one, as in {}, or add --all-versions.",
                  quote(name.name), labels.size(), labels.front());
    }
    if (const auto removed = cluster->meta().ask(meta_rpc::kRemove, request, kRemovalPatience);
        !removed) {
      return removed.error().within("cannot remove " + quote(name_));
    }
    if (json_) {
      print_json({{"removed", labels}});
      return {};
    }
    for (const std::string& label : labels) {
      fmt::print("removed {}\n", label);
    }
    return {};
  }

 private:
  std::string name_;
  bool all_versions_ = false;
  bool force_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry rm_command() {
  return {"rm", "Remove a dataset, or one version of it", std::make_shared<Rm>()};
}

}  // namespace stokefs::cli
