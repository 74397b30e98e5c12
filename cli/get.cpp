#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "meta/protocol/dataset_name.h"
#include "transfer/get/copy_out.h"

namespace stokefs::cli {
namespace {

class Get final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("NAME[@N][/PATH]", "", what_, "A dataset, or a folder or file in it").required(),
            text("DEST", "", destination_, "Where it goes; nothing is overwritten").required(),
            seconds("--timeout", timeout_, "How long to wait for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const size_t slash = std::min(what_.find('/'), what_.size());
    const VersionName name = TRY(VersionName::parse(what_.substr(0, slash)));
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const TreeSource source{.version = TRY(name.find(cluster->catalog().versions)),
                            .path = what_.substr(std::min(slash + 1, what_.size())),
                            .timeout = timeout_};
    ProgressMeter meter("copying");
    const auto copied = TRY(within("cannot copy from " + label_of(source.version),
                                   copy_out(*cluster, source, destination_, meter)));
    const std::string summary = meter.finish(copied.files, copied.bytes);
    if (json_) {
      print_json({{"name", source.version.name},
                  {"version", source.version.number},
                  {"files", copied.files},
                  {"bytes", copied.bytes}});
    } else {
      fmt::print(stderr, "copied {}\n", summary);
    }
    return {};
  }

 private:
  std::string what_;
  std::string destination_;
  Duration timeout_ = 60s;
  bool json_ = false;
};

}  // namespace

CommandEntry get_command() {
  return {"get", "Copy a dataset, or part of one, out with no mount", std::make_shared<Get>()};
}

}  // namespace stokefs::cli
