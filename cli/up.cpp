#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "core/text.h"
#include "job/embedded.h"

namespace stokefs::cli {
namespace {

class Up final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("MOUNTPOINT", "", mount_point_, "Where to mount every dataset"),
            text("--dir", "DIR", directory_,
                 "Where it keeps its data (default $STOKEFS_DIR, else /var/tmp/stokefs-UID)"),
            size("--capacity", capacity_, 1,
                 "The most that its store may hold (default: all but a tenth of the disk)"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    EmbeddedOptions options{.directory = directory_.empty() ? TRY(default_embedded_directory())
                                                            : absolute_path(directory_),
                            .capacity = capacity_};
    if (!mount_point_.empty()) {
      options.mount_point = mount_point_;
    }
    TRY(start_embedded(options));

    const Path file = options.directory / kClusterFileName;
    const Path point = mount_point_.empty() ? Path() : absolute_path(mount_point_);
    if (json_) {
      print_json({{"cluster", file.native()},
                  {"mountpoint", point.empty() ? Json() : Json(point.native())}});
      return {};
    }
    fmt::print("StokeFS is up, with its data in {}\n", options.directory.native());
    if (!point.empty()) {
      fmt::print("Datasets appear under {}\n", point.native());
    }
    if (const auto chosen = choice.path(); !chosen || absolute_path(*chosen) != file) {
      fmt::print("To use it: export STOKEFS_CLUSTER={}\n", quote(file.native()));
    }
    return {};
  }

 private:
  std::string mount_point_;
  std::string directory_;
  std::optional<uint64_t> capacity_;
  bool json_ = false;
};

}  // namespace

CommandEntry up_command() {
  return {"up", "Start the embedded cluster in the background, and mount it if asked",
          std::make_shared<Up>()};
}

}  // namespace stokefs::cli
