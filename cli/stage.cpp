#include "fs/stage/stage.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"
#include "meta/dataset_name.h"

namespace stokefs::cli {
namespace {

class Stage final : public Command {
 public:
  std::vector<Option> options() override {
    Option words = texts("SOURCE... NAME", "", words_, "What to copy, and then the dataset's name");
    words.least = 2;
    return {words,
            flag("--replace", options_.replace, "Allow another source than the newest version had"),
            flag("--follow-links", options_.follow_links,
                 "Stage what symbolic links point to, in place of the links"),
            replicas_option(options_.replicas,
                            "Copies to keep, on different stores (default: the cluster's)"),
            transport_option(options_.transport),
            seconds("--timeout", options_.timeout, "How long to wait for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.name = words_.back();
    options_.sources.assign(words_.begin(), words_.end() - 1);
    TRY(check_dataset_name(options_.name));
    ProgressMeter meter("staging");
    const auto staged = stage(TRY(choice.read()), options_, meter);
    if (!staged) {
      return staged.error().within("cannot stage " + quote(options_.name));
    }
    const std::string summary = meter.finish(staged->files, staged->bytes);
    if (json_) {
      print_json({{"name", options_.name},
                  {"version", staged->version},
                  {"files", staged->files},
                  {"bytes", staged->bytes},
                  {"bytes_sent", staged->bytes_sent},
                  {"replicas", staged->replicas},
                  {"transport", staged->transport}});
    } else {
      fmt::print(stderr, "staged {}\n", summary);
      fmt::print("{}@{}\n", options_.name, staged->version);
    }
    return {};
  }

 private:
  std::vector<std::string> words_;
  StageOptions options_;
  bool json_ = false;
};

}  // namespace

CommandEntry stage_command() {
  return {"stage", "Copy folders' contents, or files, into a new version of a dataset",
          std::make_shared<Stage>()};
}

}  // namespace stokefs::cli
