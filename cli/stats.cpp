#include "fs/observe/stats.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"

namespace stokefs::cli {
namespace {

class Stats final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("MOUNTPOINT", "", point_, "A StokeFS mount").required(), json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    const Json stats = Json::parse(TRY(read_stats(point_)), nullptr, false);
    if (!stats.is_object()) {
      return fail(Errc::damaged, "the mount's answer is malformed");
    }
    if (json_) {
      print_json(stats);
      return {};
    }
    std::vector<std::vector<std::string>> rows;
    for (const auto& [key, value] : stats.items()) {
      rows.push_back({key, value.is_string() ? value.get<std::string>() : value.dump()});
    }
    print_table(rows);
    return {};
  }

 private:
  std::string point_;
  bool json_ = false;
};

}  // namespace

CommandEntry stats_command() {
  return {"stats", "Show a mount's counters", std::make_shared<Stats>()};
}

}  // namespace stokefs::cli
