#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/progress_meter.h"
#include "cli/volume.h"
#include "core/text.h"
#include "transfer/drain/create.h"

namespace stokefs::cli {
namespace {

class ScratchCreate final : public Command {
 public:
  std::vector<Option> options() override {
    scratch::VolumeData& volume = options_.volume;
    return {text("VOLUME", "", volume.name, "Its name").required(),
            replicas_option(volume.replicas,
                            "Copies of its data (default 2 where there are two hosts, else 1)"),
            {.name = "--quota",
             .value_name = "SIZE|none",
             .help = "The most that its files may hold; may be changed later",
             .take = std::bind_front(&ScratchCreate::take_quota, this)},
            text("--drain-to", "DIR|s3://BUCKET/PREFIX", volume.target,
                 "Where stokefs drain copies its files to"),
            flag("--drain-deletes", volume.drains_deletes,
                 "Also delete there what is deleted in it; may be changed later")
                .needing("--drain-to"),
            {.name = "--restore",
             .value_name = "[PATH]",
             .help = "First load what the target has, or just this path within it",
             .take =
                 [this](const std::string& given) {
                   options_.restored_path = given;
                   return Result<void>();
                 },
             .needs = "--drain-to",
             .excludes = "--overwrite",
             .may_lack_value = true},
            flag("--overwrite", options_.overwrites, "Begin empty, though the target is not")
                .needing("--drain-to"),
            text("--endpoint", "URL", volume.endpoint,
                 "The S3 service, if each drainer is not to use its own setting")
                .needing("--drain-to"),
            seconds("--timeout", options_.timeout, "How long a restore waits for a silent server"),
            json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    ProgressMeter meter("restoring");
    const auto created = TRY(within("cannot create the volume " + quote(options_.volume.name),
                                    drain::create_volume(TRY(choice.read()), options_, meter)));
    const scratch::VolumeData& volume = created.volume;
    const drain::Drained restored = created.restored.value_or(drain::Drained());
    if (created.restored) {
      fmt::print(stderr, "restored {}\n", meter.finish(restored.files, restored.bytes));
    }
    if (json_) {
      Json json = settings_json(volume);
      json.update({{"existed", created.existed},
                   {"restored_files", restored.files},
                   {"restored_bytes", restored.bytes}});
      print_json(json);
    } else {
      fmt::print("The volume {} {}, with {}{}.\n", volume.name,
                 created.existed ? "exists" : "is ready", count_of(volume.replicas, "replica"),
                 volume.target.empty() ? "" : ", to be drained to " + volume.target);
    }
    return {};
  }

 private:
  Result<void> take_quota(const std::string& given) {
    options_.removes_quota = lower_case(given) == "none";
    options_.volume.quota_bytes = options_.removes_quota ? 0 : TRY(parse_size(given));
    if (options_.volume.quota_bytes == 0 && !options_.removes_quota) {
      return fail(Errc::invalid, "nothing would fit in 0 bytes; for no quota, give none");
    }
    return {};
  }

  drain::CreateOptions options_;
  bool json_ = false;
};

}  // namespace

CommandEntry scratch_create_command() {
  return {"scratch create", "Create a volume, unless it exists", std::make_shared<ScratchCreate>()};
}

}  // namespace stokefs::cli
