#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"
#include "transfer/drain/remove.h"

namespace stokefs::cli {
namespace {

class ScratchRm final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("VOLUME", "", name_, "Its target is left as it is").required(),
            flag("--force", force_,
                 "Even if it is mounted, or has data that its target lacks, which is then lost"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    ProgressMeter meter("checking");
    TRY(within("cannot remove the volume " + quote(name_),
               drain::remove_volume(TRY(choice.read()), name_, force_, meter)));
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
