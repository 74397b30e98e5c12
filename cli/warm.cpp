#include "cli/warm/warm.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

class Warm final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("PATH", "", path_, "A dataset, a folder or a file, under a mount").required(),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    ProgressMeter meter("warming");
    const auto warmed = TRY(within("cannot warm " + quote(path_), warm(path_, meter)));
    const std::string summary = meter.finish(warmed.files, warmed.bytes);
    if (json_) {
      print_json({{"files", warmed.files}, {"bytes", warmed.bytes}, {"failures", warmed.failures}});
    }
    if (warmed.failures > 0) {
      return fail(Errc::io,
                  "cannot warm all of {}: {} could not be read.\n"
                  "The rest is loaded. For an I/O error, see the mount's log.",
                  quote(path_), count_of(warmed.failures, "path"));
    }
    if (!json_) {
      fmt::print("warmed {}\n", summary);
    }
    return {};
  }

 private:
  std::string path_;
  bool json_ = false;
};

}  // namespace

CommandEntry warm_command() {
  return {"warm", "Load a dataset, or part of one, ahead of a job", std::make_shared<Warm>()};
}

}  // namespace stokefs::cli
