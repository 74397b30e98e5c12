#include "fs/observe/stats.h"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/command.h"
#include "cli/output.h"
#include "core/future.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr Duration kStatsPatience = 10s;

// Only the end of the process ends a call to a mount that is stopped.
Result<std::string> read_stats_or_exit(const Path& point) {
  const Future<void> answered;
  const std::jthread watchdog([&] {
    if (answered.wait_for(kStatsPatience) != 0) {
      fmt::print(stderr, "stokefs: the mount at {} has not answered for {}\n",
                 quote(point.native()), format_duration(kStatsPatience));
      std::_Exit(EXIT_FAILURE);
    }
  });
  Result<std::string> text = read_stats(point);
  answered.promise()({});
  return text;
}

class Stats final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("MOUNTPOINT", "", point_, "A StokeFS mount").required(), json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    const Json stats = Json::parse(TRY(read_stats_or_exit(point_)), nullptr, false);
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
