#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"
#include "fs/dataset/plan_submit.h"

namespace stokefs::cli {
namespace {

class Plan final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("PATH", "", path_, "A folder on a mount, which the paths start from").required(),
            text("--order", "FILE", order_,
                 "The paths in reading order, one a line; - for standard input")
                .required(),
            flag("-0,--null", is_nul_separated_, "Zero bytes separate the paths"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    const std::string context = "cannot plan for " + quote(path_);
    const auto sent = TRY(within(context, submit_plan(path_, order_, is_nul_separated_)));
    if (json_) {
      print_json(
          {{"files", sent.planned}, {"unusable", sent.unusable}, {"left_out", sent.left_out}});
    }
    if (sent.planned + sent.left_out == 0 && sent.unusable > 0) {
      return fail(
          Errc::invalid,
          "{}: no path in the list is of a file there that you may read, the first being {}.\n"
          "Write them from that folder on, or in full.",
          context, quote(sent.first_unusable));
    }
    ProgressMeter meter("planning");
    if (sent.unusable > 0) {
      meter.warn(fmt::format("skipped {} of no file that you may read, the first being {}",
                             count_of(sent.unusable, "path"), quote(sent.first_unusable)));
    }
    if (sent.left_out > 0) {
      meter.warn(fmt::format("left out the last {}: the mount has no more --memory for plans",
                             count_of(sent.left_out, "path")));
    }
    if (!json_) {
      fmt::print("planned {}\n", count_of(sent.planned, "file"));
    }
    return {};
  }

 private:
  std::string path_;
  std::string order_;
  bool is_nul_separated_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry plan_command() {
  return {"plan", "Tell a mount in which order files will be read", std::make_shared<Plan>()};
}

}  // namespace stokefs::cli
