#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/volume.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

class ScratchRm final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        text("VOLUME", "", name_, "Its target is left as it is").required(),
        flag("--force", force_, "Even if it is mounted, or has undrained data, which is then lost"),
        json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const Id volume = TRY(scratch::find_volume(*cluster, name_)).record.id;
    const auto removed = cluster->meta().ask(scratch::kRemoveVolume,
                                             {.id = volume, .force = force_}, kCommandPatience);
    if (!removed) {
      return removed.error().within("cannot remove the volume " + quote(name_));
    }
    json_ ? print_json({{"removed", name_}}) : fmt::print("Removed the volume {}\n", name_);
    return {};
  }

 private:
  std::string name_;
  bool force_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry scratch_rm_command() {
  return {"scratch rm", "Remove a volume and all its files", std::make_shared<ScratchRm>()};
}

}  // namespace stokefs::cli
