#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/retention.h"
#include "client/cluster.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

class Pin final : public Command {
 public:
  explicit Pin(bool pins) : pins_(pins) {}

  std::vector<Option> options() override {
    std::vector<Option> options{
        text("NAME[@N]", "", name_, "The newest version, or version N").required(),
        json_flag(json_)};
    if (pins_) {
      options.push_back(duration("--for", for_s_, "How long, as in 14d (default: until unpin)"));
    }
    return options;
  }

  Result<void> run(const ClusterChoice& choice) override {
    const VersionName name = TRY(VersionName::parse(name_));
    const auto cluster = TRY(Cluster::connect(TRY(choice.read())));
    const wire::PinRequestData request{.version = TRY(name.find(cluster->catalog().versions)).id,
                                       .for_s = for_s_,
                                       .for_ever = pins_ && for_s_ == 0};
    const auto version = TRY(cluster->meta().ask(meta_rpc::kPin, request, kCommandPatience));
    if (json_) {
      Json json{{"name", version.name}, {"version", version.number}};
      json.update(pin_json(version));
      print_json(json);
    } else {
      fmt::print("{} is {}\n", label_of(version), pins_ ? pin_in_words(version) : "not pinned");
    }
    return {};
  }

 private:
  bool pins_;
  std::string name_;
  uint32_t for_s_ = 0;
  bool json_ = false;
};

}  // namespace

CommandEntry pin_command() {
  return {"pin", "Keep a version from being evicted or expiring", std::make_shared<Pin>(true)};
}

CommandEntry unpin_command() {
  return {"unpin", "End a version's pin", std::make_shared<Pin>(false)};
}

}  // namespace stokefs::cli
