#include "cli/command.h"
#include "client/mount_table.h"

namespace stokefs::cli {
namespace {

class Umount final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("MOUNTPOINT", "", point_, "A StokeFS mount").required(),
            flag("--force", force_, "Even if it is in use; its readers then get errors")};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override { return unmount(point_, force_); }

 private:
  std::string point_;
  bool force_ = false;
};

}  // namespace

CommandEntry umount_command() {
  return {"umount", "End a mount, live or dead", std::make_shared<Umount>()};
}

}  // namespace stokefs::cli
