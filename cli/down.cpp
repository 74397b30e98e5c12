#include "cli/command.h"
#include "job/embedded.h"

namespace stokefs::cli {
namespace {

class Down final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("--dir", "DIR", directory_, "The directory that was given to up")};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    const Path directory =
        directory_.empty() ? TRY(default_embedded_directory()) : absolute_path(directory_);
    if (TRY(stop_embedded(directory))) {
      fmt::print("StokeFS is down; its data stays in {}\n", directory.native());
    } else {
      fmt::print("Nothing is running in {}\n", directory.native());
    }
    return {};
  }

 private:
  std::string directory_;
};

}  // namespace

CommandEntry down_command() {
  return {"down", "Stop the embedded cluster; its data stays", std::make_shared<Down>()};
}

}  // namespace stokefs::cli
