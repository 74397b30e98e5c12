#include "transfer/load/load.h"

#include "cli/command.h"
#include "core/file.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

class Load final : public Command {
 public:
  std::vector<Option> options() override {
    constexpr uint64_t kMostJobs = 1024;
    constexpr uint64_t kLeastMemoryBytes = 16 * kMiB;
    return {
        text("NAME[@N]", "", name_, "A version that was staged with --on-demand").required(),
        texts("--source", "SOURCE", options_.sources,
              "Agree to read there, for a version that another grant has staged; may be repeated"),
        count("--jobs", jobs_, kMostJobs,
              "How many files to read at once for readers, and as many in the background "
              "(default 32)"),
        size("--memory", memory_bytes_, kLeastMemoryBytes,
             "For data that is not in the pool (default 256M)"),
        seconds("--timeout", options_.timeout, "How long to wait for a silent server")};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.name = TRY(VersionName::parse(name_));
    options_.jobs = jobs_.value_or(options_.jobs);
    options_.memory_bytes = memory_bytes_.value_or(options_.memory_bytes);
    raise_descriptor_limit();
    const loader::Loaded loaded =
        TRY(within("cannot load " + quote(name_), loader::run(TRY(choice.read()), options_)));
    if (loaded.is_complete) {
      fmt::print("All of {} is in the pool\n", label_of(loaded.version));
    }
    return {};
  }

 private:
  std::string name_;
  std::optional<uint64_t> jobs_;
  std::optional<uint64_t> memory_bytes_;
  loader::LoadOptions options_;
};

}  // namespace

CommandEntry load_command() {
  return {"load", "Fetch an on-demand dataset's data, for its readers and for the pool",
          std::make_shared<Load>()};
}

}  // namespace stokefs::cli
