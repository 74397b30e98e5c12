#include "client/verify.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_meter.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

class Verify final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("NAME[@N]", "", name_, "The newest version, or version N").required(),
            seconds("--timeout", timeout_, "How long to wait for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const VersionName name = TRY(VersionName::parse(name_));
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const wire::VersionInfoData version = TRY(name.find(cluster->catalog().versions));
    ProgressMeter meter("verifying");
    const auto damaged = TRY(
        within("cannot verify " + label_of(version), verify(*cluster, version, timeout_, meter)));
    print(version, damaged, meter.finish(version.files, version.bytes));
    if (!damaged.files.empty() && version.is_on_demand) {
      return fail(Errc::damaged,
                  "{} has {}.\nStage again, to get a version of what the source has now.",
                  label_of(version), count_of(damaged.files.size(), "unreadable file"));
    }
    if (!damaged.files.empty()) {
      return fail(Errc::damaged,
                  "{} has {}.\nStage it again from its source, which sends what is damaged.",
                  label_of(version), count_of(damaged.files.size(), "damaged file"));
    }
    return {};
  }

 private:
  void print(const wire::VersionInfoData& version, const Verified& verified,
             std::string_view summary) const {
    const std::vector<DamagedFile>& damaged = verified.files;
    if (json_) {
      Json files = Json::array();
      for (const DamagedFile& file : damaged) {
        files.push_back({{"path", file.path}, {"reason", file.reason}});
      }
      print_json({{"name", version.name},
                  {"version", version.number},
                  {"files", version.files},
                  {"bytes", version.bytes},
                  {"damaged", files},
                  {"damaged_copies", verified.damaged_copies},
                  {"unreachable_copies", verified.unreachable_copies}});
      return;
    }
    for (const DamagedFile& file : damaged) {
      fmt::print("{}: {}: {}\n", version.is_on_demand ? "unreadable" : "damaged", quote(file.path),
                 file.reason);
    }
    if (verified.damaged_copies + verified.unreachable_copies > 0) {
      fmt::print(
          "copies of its blobs: {} damaged, {} missing or out of reach; see stokefs status\n",
          verified.damaged_copies, verified.unreachable_copies);
    }
    if (damaged.empty() && version.is_on_demand) {
      fmt::print("{} can be read, but still needs its source: checked {}\n", label_of(version),
                 summary);
    } else if (damaged.empty()) {
      fmt::print("{} is whole: checked {}\n", label_of(version), summary);
    }
  }

  std::string name_;
  Duration timeout_ = 60s;
  bool json_ = false;
};

}  // namespace

CommandEntry verify_command() {
  return {"verify", "Check every stored byte of a version", std::make_shared<Verify>()};
}

}  // namespace stokefs::cli
