#include "job/run.h"

#include "cli/command.h"
#include "core/text.h"
#include "job/agent_group.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {
namespace {

// Options for another command, which are checked now and not after an hour of staging.
Option passed_on(std::string name, CommandEntry (*entry)(),
                 const std::vector<std::string>& reserved, Words& words) {
  const std::string command(entry().name);
  return {
      .name = std::move(name),
      .value_name = "OPTION[=VALUE]",
      .help = fmt::format("An option of stokefs {}, without its dashes; may be repeated", command),
      .take = [=, &words](std::string given) -> Result<void> {
        given = "--" + given.substr(given.starts_with("--") ? 2 : 0);
        const size_t sign = given.find('=');
        const CommandEntry other = entry();
        const std::vector<Option> known = other.command->options();
        const auto option = std::ranges::find_if(known, [&](const Option& each) {
          return split(each.name, ',').back() == given.substr(0, sign);
        });
        if (option == known.end() || std::ranges::count(reserved, option->name) > 0) {
          return fail(Errc::invalid, "{} is not an option that can be passed to stokefs {}",
                      quote(given.substr(0, sign)), command);
        }
        const bool has_value = sign != std::string::npos;
        if (has_value == option->value_name.empty() && !option->may_lack_value) {
          return fail(Errc::invalid, "{} takes {}", option->name,
                      has_value ? "no value" : "a value, after =");
        }
        words.push_back(given);
        return option->take(has_value ? given.substr(sign + 1) : "");
      },
      .most = kAnyNumber};
}

bool is_within(const std::string& inner, const std::string& outer) {
  return !inner.empty() && !outer.empty() &&
         (absolute_path(inner) / "").native().starts_with((absolute_path(outer) / "").native());
}

class Run final : public Command {
 public:
  std::vector<Option> options() override {
    job::Wanted& wanted = options_.wanted;
    return {
        command_argument(options_.command),
        {.name = "--stage",
         .value_name = "NAME=SOURCE",
         .help = "Stage this, once for the job, and show it; may be repeated",
         .take = std::bind_front(&Run::add_stage, this),
         .most = kAnyNumber},
        {.name = "--dataset",
         .value_name = "NAME[@N]",
         .help = "Show this dataset, at one version for the whole job; may be repeated",
         .take = std::bind_front(&Run::add_datasets, this),
         .most = kAnyNumber},
        text("--mount", "DIR", options_.point, "Where datasets appear; it is $STOKEFS_MOUNT"),
        writable_option(options_.writable),
        flag("--intercept", options_.intercepts,
             "Preload a library that speeds up Python's opens, and large reads of datasets"),
        text("--scratch", "VOLUME", options_.volume, "Also mount this volume, and drain it"),
        text("--scratch-mount", "DIR", options_.scratch_point,
             "Where the volume appears; it is $STOKEFS_SCRATCH")
            .needing("--scratch"),
        text("--drain-to", "DIR|s3://BUCKET/PREFIX", options_.target,
             "Create the volume if need be, with this target and with what that holds")
            .needing("--scratch"),
        flag("--drain-deletes", drains_deletes_, "Also delete there what is deleted in the volume")
            .needing("--drain-to"),
        seconds("--drain-timeout", options_.drain_timeout,
                "How long the last drain bears a failing target"),
        texts("--pool", "DIR", options_.pool,
              "Make a pool for this run, from this directory of every node of the Slurm job; may "
              "be repeated"),
        text(
            "--interface", "NAME", options_.interface,
            "The network that the job's nodes are to use, such as ib0 (default: their host names)"),
        passed_on("--stage-option", stage_command, {"--json", "--dry-run", "--part"},
                  wanted.stage_options),
        passed_on("--mount-option", mount_command,
                  {"--foreground", "--dataset", "--scratch", "--writable"}, options_.mount_options),
        passed_on("--scratch-option", scratch_create_command, {"--json", "--drain-to"},
                  options_.create_options)
            .needing("--drain-to"),
        passed_on("--meta-option", meta_command, {"--dir", "--listen"}, options_.meta_options)
            .needing("--pool"),
        passed_on("--store-option", store_command, {"--dir", "--listen", "--advertise"},
                  options_.store_options)
            .needing("--pool")};
  }

  [[nodiscard]] Result<void> check() const override {
    if (is_within(options_.point, options_.scratch_point) ||
        is_within(options_.scratch_point, options_.point)) {
      return fail(Errc::invalid, "--mount and --scratch-mount must be apart");
    }
    if (options_.target.find("://") == std::string::npos &&
        (is_within(options_.target, options_.point) ||
         is_within(options_.target, options_.scratch_point))) {
      return fail(Errc::invalid, "--drain-to would be hidden by a mount; name a place outside it");
    }
    return options_.volume.empty() ? Result<void>() : check_dataset_name(options_.volume, "volume");
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.cluster_flag = choice.flag;
    if (drains_deletes_) {
      options_.create_options.emplace_back("--drain-deletes");
    }
    ran_ = job::run(options_);
    return ran_.outcome;
  }

  [[nodiscard]] int exit_status() const override { return ran_.status; }

 private:
  Result<void> add_stage(const std::string& given) {
    const size_t sign = given.find('=');
    if (sign == std::string::npos || sign + 1 == given.size()) {
      return fail(Errc::invalid, "{} is not NAME=SOURCE", quote(given));
    }
    TRY(check_dataset_name(given.substr(0, sign)));
    options_.wanted.sources[given.substr(0, sign)].push_back(given.substr(sign + 1));
    return {};
  }

  // Also a list, as in $STOKEFS_DATASETS.
  Result<void> add_datasets(const std::string& given) {
    for (const std::string_view dataset : split(given, ' ')) {
      options_.wanted.datasets.push_back(TRY(VersionName::parse(dataset)).text());
    }
    return {};
  }

  job::RunOptions options_;
  bool drains_deletes_ = false;
  job::Ran ran_;
};

class Agent final : public Command {
 public:
  std::vector<Option> options() override { return {}; }
  Result<void> run(const ClusterChoice& /*choice*/) override { return job::run_agent(); }
};

}  // namespace

CommandEntry run_command() {
  return {"run", "Stage and mount for a command, run it, drain its output, and clear away",
          std::make_shared<Run>()};
}

CommandEntry agent_command() {
  return {job::kAgentCommand, "", std::make_shared<Agent>()};
}

}  // namespace stokefs::cli
