#include "cli/doctor/doctor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

const char* word_for(Finding::State state) {
  if (state == Finding::State::failed) {
    return "failed";
  }
  return state == Finding::State::ok ? "ok" : "note";
}

class Doctor final : public Command {
 public:
  std::vector<Option> options() override { return {json_flag(json_)}; }

  Result<void> run(const ClusterChoice& choice) override {
    const std::vector<Finding> findings = examine(choice.read());
    Json checks = Json::array();
    std::vector<std::vector<std::string>> rows;
    for (const Finding& finding : findings) {
      checks.push_back({{"name", finding.check},
                        {"state", word_for(finding.state)},
                        {"detail", finding.detail}});
      std::vector<std::string> head{word_for(finding.state), finding.check};
      for (const std::string_view line : split(finding.detail, '\n')) {
        rows.push_back(std::exchange(head, {"", ""}));
        rows.back().emplace_back(line);
      }
    }
    const size_t failed = std::ranges::count(findings, Finding::State::failed, &Finding::state);
    if (json_) {
      print_json({{"ok", failed == 0}, {"checks", checks}});
    } else {
      print_table(rows);
    }
    if (failed > 0) {
      return fail(Errc::io, "{} failed", count_of(failed, "check"));
    }
    return {};
  }

 private:
  bool json_ = false;
};

}  // namespace

CommandEntry doctor_command() {
  return {"doctor", "Check this machine, the key, and a read from every store",
          std::make_shared<Doctor>()};
}

}  // namespace stokefs::cli
