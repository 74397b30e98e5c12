// Parses the command line, runs one command, and turns its outcome into an exit status.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "cli/command.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void declare(CLI::App& app, const Option& option) {
  const auto take = [option](const std::string& value) {
    if (const auto taken = option.take(value); !taken) {
      throw CLI::ValidationError(option.name, taken.error().message);
    }
  };
  const bool is_positional = !option.name.starts_with('-');
  if (!is_positional && option.value_name.empty()) {
    app.add_flag_callback(option.name, [take] { take(""); }, option.help);
    return;
  }
  CLI::Option* added = option.most == 1
                           ? app.add_option_function<std::string>(option.name, take, option.help)
                           : app.add_option(
                                    option.name,
                                    [take](const CLI::results_t& values) {
                                      std::ranges::for_each(values, take);
                                      return true;
                                    },
                                    option.help)
                                 ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option.most > 1 && is_positional) {
    added->expected(static_cast<int>(option.least), -1)->allow_extra_args();
  }
  added->type_name(option.value_name)->required(option.least > 0);
}

// A closed standard descriptor would be reused for a file or a socket, and then printed to.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
}

int wrong_usage(const CLI::App& app, std::string_view problem) {
  const auto chosen = app.get_subcommands();
  fmt::print(stderr, "stokefs: {}\nSee: stokefs {}--help\n", problem,
             chosen.empty() ? "" : chosen.front()->get_name() + " ");
  return kWrongUsage;
}

int run(int count, char** words) {
  const std::vector<CommandEntry> commands{
      up_command(),    down_command(),   stage_command(),  mount_command(), umount_command(),
      ls_command(),    get_command(),    verify_command(), rm_command(),    status_command(),
      stats_command(), doctor_command(), meta_command(),   store_command()};
  ClusterChoice choice;
  const Option cluster_option =
      text("--cluster", "FILE", choice.flag,
           "The cluster file (default $STOKEFS_CLUSTER, else the embedded cluster's)");

  CLI::App app("StokeFS: a burst-buffer file system for machine-learning datasets.", "stokefs");
  app.set_version_flag("--version", "stokefs " STOKEFS_VERSION);
  app.require_subcommand(0, 1);
  declare(app, cluster_option);
  for (const CommandEntry& entry : commands) {
    CLI::App& parser = *app.add_subcommand(std::string(entry.name), std::string(entry.summary));
    for (const Option& option : entry.command->options()) {
      declare(parser, option);
    }
    declare(parser, cluster_option);
  }
  try {
    app.parse(count, words);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const bool unknown = app.get_subcommands().empty() && !app.remaining().empty();
    return wrong_usage(
        app, unknown ? "there is no command " + quote(app.remaining().front()) : error.what());
  }

  const auto chosen = std::ranges::find_if(
      commands, [&](const auto& entry) { return app.got_subcommand(std::string(entry.name)); });
  if (chosen == commands.end()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  Result<void> outcome = chosen->command->run(choice);
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && outcome) {
    outcome = os_error(errno, "cannot write the output");
  }
  if (!outcome) {
    fmt::print(stderr, "stokefs: {}\n", outcome.error().message);
  }
  return outcome ? 0 : kFailure;
}

}  // namespace
}  // namespace stokefs::cli

int main(int count, char** words) {
  stokefs::cli::fill_standard_descriptors();
  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no child can be waited for.
  std::ignore =
      std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like others.
  try {
    return stokefs::cli::run(count, words);
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "stokefs: %s\n", error.what());
    return stokefs::cli::kFailure;
  }
}
