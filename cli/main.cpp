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

// CLI11 reads "[a,b]" as a list, and gives meanings to "++", "%%", "{}" and "", but all are words.
// A zero byte, which no argument can hold, hides them from it.
std::vector<std::string> shielded(std::span<char*> words) {
  std::vector<std::string> reversed(words.rbegin(), words.rend());
  for (std::string& word : reversed) {
    if (word.empty() || word.ends_with(']') || word == "++" || word == "%%" || word == "{}") {
      word += '\0';
    }
  }
  return reversed;
}

// CLI11 would take the next word for the value of such an option. Gives advice for when a word
// proves to be left over.
Result<std::string> close_attached_options(const std::vector<CommandEntry>& commands,
                                           std::vector<std::string>& reversed) {
  std::set<std::string> names;
  for (const CommandEntry& entry : commands) {
    for (const Option& option : entry.command ? entry.command->options() : std::vector<Option>()) {
      if (option.is_attached) {
        names.insert(option.name);
      }
    }
  }
  std::string advice;
  for (auto word = reversed.rbegin(); word != reversed.rend() && *word != "--"; ++word) {
    if (word->ends_with('=') && names.contains(word->substr(0, word->size() - 1))) {
      return fail(Errc::invalid, "{} has nothing after its =", *word);
    }
    if (names.contains(*word)) {
      advice = fmt::format("\nA value of {0} follows an equals sign: {0}=VALUE", *word);
      word->append({'=', '\0'});
    }
  }
  return advice;
}

// Shows a positional argument by its type name, which is free to be like "NAME[@N]".
class HelpFormatter final : public CLI::Formatter {
  std::string make_option_usage(const CLI::Option* option) const override {
    const std::string name = option->get_type_name();
    return option->get_required() ? name : "[" + name + "]";
  }

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    return is_positional ? option->get_type_name() : Formatter::make_option_name(option, false);
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_positional() || option->get_expected_max() == 0) {
      return "";
    }
    if (option->get_type_name().starts_with("[=")) {
      return option->get_type_name();
    }
    return " " + option->get_type_name() + (option->get_required() ? " (required)" : "");
  }
};

void declare(CLI::App& app, const Option& option) {
  const auto take = [option](const std::string& value) {
    if (const auto taken = option.take(value.substr(0, value.find('\0'))); !taken) {
      throw CLI::ValidationError(option.name, taken.error().message);
    }
  };
  const bool is_positional = !option.name.starts_with('-');
  if (!is_positional && option.value_name.empty()) {
    app.add_flag_callback(option.name, [take] { take(""); }, option.help);
    return;
  }
  const auto take_all = [take, option](const CLI::results_t& values) {
    if (values.size() < option.least) {
      throw CLI::ValidationError(option.name, "an argument is missing");
    }
    std::ranges::for_each(values, take);
    return true;
  };
  const std::string plain_name = option.name.substr(0, option.name.find_first_of(".["));
  CLI::Option* added = app.add_option(plain_name, take_all, option.help);
  if (option.most > 1) {
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
  if (option.most > 1 && (is_positional || option.takes_several)) {
    added->expected(1, -1)->allow_extra_args();
  }
  if (option.may_lack_value) {
    added->expected(0, 1);
  }
  const std::string value = option.is_attached ? "[=" + option.value_name + "]" : option.value_name;
  added->type_name(is_positional ? option.name : value)->required(option.least > 0);
}

void declare_all(CLI::App& app, const std::vector<Option>& options) {
  for (const Option& option : options) {
    declare(app, option);
  }
  for (const Option& option : options) {
    if (!option.needs.empty()) {
      app.get_option(option.name)->needs(option.needs);
    }
    if (!option.excludes.empty()) {
      app.get_option(option.name)->excludes(option.excludes);
    }
  }
}

// A closed standard descriptor would be reused for a file or a socket, and then printed to.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
}

// As in "scratch ls".
std::string chosen_name(const CLI::App& app) {
  const auto chosen = app.get_subcommands();
  const std::string inner = chosen.empty() ? "" : chosen_name(*chosen.front());
  return chosen.empty() ? "" : chosen.front()->get_name() + (inner.empty() ? "" : " ") + inner;
}

int wrong_usage(const CLI::App& app, std::string_view problem) {
  const std::string name = chosen_name(app);
  fmt::print(stderr, "stokefs: {}\nSee: stokefs {}{}--help\n", problem, name,
             name.empty() ? "" : " ");
  return kWrongUsage;
}

int run(int count, char** words) {
  const std::vector<CommandEntry> commands = all_commands();
  ClusterChoice choice;

  CLI::App app("StokeFS: a burst-buffer file system for machine-learning datasets.", "stokefs");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "stokefs " STOKEFS_VERSION);
  app.require_subcommand(0, 1);
  declare(app, cluster_option(choice));
  for (const CommandEntry& entry : commands) {
    const std::vector<std::string_view> names = split(entry.name, ' ');
    CLI::App& group = names.size() > 1 ? *app.get_subcommand(std::string(names.front())) : app;
    CLI::App& parser = *group.add_subcommand(std::string(names.back()), std::string(entry.summary));
    declare_all(parser, entry.command ? entry.command->options() : std::vector<Option>());
    declare(parser, cluster_option(choice));
    if (entry.summary.empty()) {
      parser.group("");
    }
  }
  std::vector<std::string> reversed = shielded(std::span(words, count).subspan(1));
  const Result<std::string> advice = close_attached_options(commands, reversed);
  if (!advice) {
    return wrong_usage(app, advice.error().message);
  }
  try {
    app.parse(reversed);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const bool unknown = app.get_subcommands().empty() && !app.remaining().empty();
    if (unknown) {
      return wrong_usage(app, "there is no command " + quote(app.remaining().front()));
    }
    const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    return wrong_usage(app, error.what() + (has_extras ? *advice : ""));
  }

  const auto chosen = std::ranges::find(commands, chosen_name(app), &CommandEntry::name);
  if (chosen == commands.end() || !chosen->command) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  if (const Result<void> usage = chosen->command->check(); !usage) {
    return wrong_usage(app, usage.error().message);
  }
  if (const auto settings = rdma::Settings::from_environment(); !settings) {
    return wrong_usage(app, settings.error().message);
  }
  Result<void> outcome = chosen->command->run(choice);
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && outcome) {
    outcome = os_error(errno, "cannot write the output");
  }
  if (!outcome) {
    fmt::print(stderr, "stokefs: {}\n", outcome.error().message);
  }
  const int status = chosen->command->exit_status();
  return status == 0 && !outcome ? kFailure : status;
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
