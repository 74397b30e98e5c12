#include "meta/server/backup.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "client/cluster.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

class Backup final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("DIR", "", directory_, "On this machine; made if it does not exist").required(),
            seconds("--timeout", timeout_, "How long to wait for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const auto cluster =
        TRY(Cluster::connect(TRY(choice.read()), std::min(timeout_, kCommandPatience)));
    const auto saved = TRY(within("cannot back up to " + quote(directory_),
                                  save_backup(cluster->meta(), directory_, timeout_)));
    if (json_) {
      print_json(
          {{"file", saved.file.native()}, {"versions", saved.versions}, {"bytes", saved.bytes}});
    } else {
      fmt::print("Saved the metadata of {}, {}, in {}\n", count_of(saved.versions, "version"),
                 format_size(saved.bytes), saved.file.native());
    }
    return {};
  }

 private:
  std::string directory_;
  Duration timeout_ = 60s;
  bool json_ = false;
};

}  // namespace

CommandEntry backup_command() {
  return {"backup", "Save a consistent copy of the metadata, while it runs",
          std::make_shared<Backup>()};
}

}  // namespace stokefs::cli
