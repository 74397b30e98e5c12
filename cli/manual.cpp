// Writes the man pages and the shell's completion from the table of commands, for the build.
#include <fcntl.h>

#include "cli/command.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

constexpr std::string_view kRunSections = R"(.SH ENVIRONMENT
The command gets these.
.TP
.BR STOKEFS_MOUNT ", " STOKEFS_SCRATCH
Where the datasets and the volume appear.
.TP
.B STOKEFS_DATASETS
The versions, as NAME@N, with spaces between them.
.TP
.B STOKEFS_CLUSTER
The cluster file.
.TP
.B STOKEFS_RUN
A value that tells this run from others.
.SH SIGNALS
HUP, INT, QUIT, TERM, USR1, USR2, ALRM, XCPU and URG are passed to the command.
The mounts and daemons last until it has exited and its volume is drained.
.SH EXIT STATUS
The command's, or 128 plus its signal. In place of 0 it is 1 if anything stays undrained.
jobs.md in the manual has all the rules, and those for Slurm.
)";

std::string roff(std::string_view text) {
  std::string safe = "\\&";
  for (const char c : text) {
    safe += c == '-' || c == '\\' ? "\\" : "";
    safe += c == '\\' ? 'e' : c;
  }
  return safe;
}

std::string page_name(std::string_view command) {
  std::string name = fmt::format("stokefs-{}", command);
  std::ranges::replace(name, ' ', '-');
  return name;
}

std::vector<Option> options_of(const CommandEntry& entry) {
  static ClusterChoice unused;
  std::vector<Option> options = entry.command->options();
  options.push_back(cluster_option(unused));
  return options;
}

std::string page_head(std::string_view name, std::string_view summary) {
  return fmt::format(".TH {0} 1 \"\" \"StokeFS " STOKEFS_VERSION "\"\n.SH NAME\n{0} \\- {1}\n",
                     name, roff(summary));
}

std::string command_page(const CommandEntry& entry) {
  std::string usage;
  std::string items;
  for (const Option& option : options_of(entry)) {
    const std::string shown =
        option.is_attached
            ? fmt::format("{}[={}]", option.name, option.value_name)
            : option.name + (option.value_name.empty() ? "" : " ") + option.value_name;
    if (!option.name.starts_with('-') || option.least > 0) {
      usage += option.name.starts_with("COMMAND") ? " --" : "";
      usage += option.least > 0 ? " " + shown : " [" + shown + "]";
    }
    items += fmt::format(".TP\n\\fB{}\\fR\n{}.\n", roff(shown), roff(option.help));
  }
  return fmt::format(
      "{}.SH SYNOPSIS\n\\fBstokefs {}\\fR [OPTION]...{}\n.SH OPTIONS\n{}{}.SH SEE ALSO\n"
      ".BR stokefs (1),\nand commands.md in the manual.\n",
      page_head(page_name(entry.name), entry.summary), entry.name, roff(usage), items,
      entry.name == "run" ? kRunSections : "");
}

std::string main_page(const std::vector<CommandEntry>& commands) {
  std::string page =
      page_head("stokefs", "A burst-buffer file system for machine-learning datasets");
  page += ".SH SYNOPSIS\n\\fBstokefs\\fR COMMAND [OPTION]...\n.SH COMMANDS\n";
  for (const CommandEntry& entry : commands) {
    page += fmt::format(".TP\n.BR {} (1)\n{}.\n", page_name(entry.name), roff(entry.summary));
  }
  return page + R"(.SH ENVIRONMENT
.TP
.B STOKEFS_CLUSTER
The cluster file.
.TP
.B STOKEFS_DIR
The embedded cluster's directory (default /var/tmp/stokefs\-UID).
.TP
.B STOKEFS_IO
With the value epoll, keeps a process off io_uring.
.SH EXIT STATUS
0 means done and durable, or ready; 1 a failure; 2 wrong usage.
.SH SEE ALSO
.BR mount.stokefs (8),
and the manual, in share/doc/stokefs under the prefix of this installation.
)";
}

std::string completion(const std::vector<CommandEntry>& commands) {
  std::map<std::string, std::string> offers;  // By the words that come before.
  for (const CommandEntry& entry : commands) {
    const std::vector<std::string_view> words = split(entry.name, ' ');
    offers[""] += fmt::format(" {}", words.front());
    if (words.size() > 1) {
      offers[std::string(words.front())] += fmt::format(" {}", words.back());
    }
    for (const Option& option : options_of(entry)) {
      if (option.name.starts_with('-')) {
        offers[std::string(entry.name)] += fmt::format(" {}", split(option.name, ',').back());
      }
    }
  }
  std::string script = "_stokefs() {\n  local -A offers=(\n";
  for (const auto& [before, words] : offers) {
    script +=
        fmt::format("    ['stokefs{}{}']='{} --help'\n", before.empty() ? "" : " ", before, words);
  }
  return script + R"(  )
  local command=stokefs current=${COMP_WORDS[COMP_CWORD]} word
  COMPREPLY=()
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word == -- ]] && return
    [[ $word =~ ^[a-z]+$ && -n ${offers[$command $word]:-} ]] && command+=" $word"
  done
  [[ ${COMP_WORDS[COMP_CWORD - 1]} == --cluster ]] && return
  if [[ $current == -* || ${offers[$command]} != ' -'* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "${offers[$command]}" -- "$current" | sort -u)
  fi
}
complete -o default -F _stokefs stokefs
)";
}

class Manual final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("DIR", "", directory_, "Where to write them").required()};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    std::vector<CommandEntry> commands = all_commands();
    std::erase_if(commands, [](const auto& each) { return each.summary.empty() || !each.command; });
    for (const CommandEntry& entry : commands) {
      TRY(save(page_name(entry.name) + ".1", command_page(entry)));
    }
    TRY(save("stokefs.1", main_page(commands)));
    return save("stokefs.bash", completion(commands));
  }

 private:
  Result<void> save(const std::string& name, std::string_view content) const {
    const Fd file = TRY(open_file(Path(directory_) / name, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    return write_at(file.get(), bytes_of(content), 0);
  }

  std::string directory_;
};

}  // namespace

CommandEntry manual_command() {
  return {"write-manual", "", std::make_shared<Manual>()};
}

}  // namespace stokefs::cli
