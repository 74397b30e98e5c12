// What a command is, and how it declares its options. Only main.cpp sees the parser.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/cluster_file.h"
#include "transport/transports.h"

namespace stokefs::cli {

// An option ("--name") or a positional argument ("NAME").
struct Option {
  std::string name;
  std::string value_name;  // Empty for a flag, and for a positional argument.
  std::string help;

  // Takes each value given. An error is wrong usage.
  std::function<Result<void>(const std::string&)> take;
  size_t least = 0;
  size_t most = 1;
  std::string needs;            // Another option, without which this one is wrong usage.
  std::string excludes;         // And one with which it is.
  bool may_lack_value = false;  // It then takes an empty one.
  bool is_attached = false;     // Its value can only follow "=". For one that may lack it.
  bool takes_several = false;   // Values after one mention.

  Option excluding(std::string other) && {
    excludes = std::move(other);
    return std::move(*this);
  }

  Option needing(std::string other) && {
    needs = std::move(other);
    return std::move(*this);
  }

  Option required() && {
    least = 1;
    return std::move(*this);
  }
};

constexpr size_t kAnyNumber = SIZE_MAX;

Option writable_option(std::optional<std::string>& volume);
Option flag(std::string name, bool& given, std::string help);
Option text(std::string name, std::string value_name, std::string& value, std::string help);
Option texts(std::string name, std::string value_name, std::vector<std::string>& values,
             std::string help);
Option size(std::string name, std::optional<uint64_t>& bytes, uint64_t least_bytes,
            std::string help);
Option count(std::string name, std::optional<uint64_t>& number, uint64_t most, std::string help);

// The help gets the value's present setting as its default.
Option seconds(std::string name, Duration& time, std::string_view help);
Option duration(std::string name, uint32_t& time_s, std::string help);
Option rate(std::string name, std::optional<uint64_t>& bytes_per_s, std::string help);
Option replicas_option(uint8_t& replicas, std::string help);
Option transport_option(TransportChoice& choice);
Option json_flag(bool& given);
Option metrics_option(std::optional<Address>& address);
Option command_argument(std::vector<std::string>& words);
Option listen_option(ListenOptions& network);
Option advertise_option(ListenOptions& network);

// Chooses a cluster: --cluster, else $STOKEFS_CLUSTER, else the embedded one.
struct ClusterChoice {
  std::string flag;

  [[nodiscard]] Result<Path> path() const;
  [[nodiscard]] Result<ClusterFile> read() const;

  // For daemons that start in any order: waits for the file to be written.
  [[nodiscard]] Result<ClusterFile> await(Duration patience) const;
};

class Command {
 public:
  virtual ~Command() = default;

  // The options write to the command.
  virtual std::vector<Option> options() = 0;

  // An error is wrong usage.
  [[nodiscard]] virtual Result<void> check() const { return {}; }
  virtual Result<void> run(const ClusterChoice& choice) = 0;

  // Of a program that it has run. Unless that is 0, it stands whatever run() has returned.
  [[nodiscard]] virtual int exit_status() const { return 0; }
};

struct CommandEntry {
  std::string_view name;     // Two words for one of a group, which has an entry with no command.
  std::string_view summary;  // Empty for one that is not for users.
  std::shared_ptr<Command> command;
};

std::vector<CommandEntry> all_commands();
Option cluster_option(ClusterChoice& choice);

CommandEntry up_command();
CommandEntry down_command();
CommandEntry stage_command();
CommandEntry mount_command();
CommandEntry umount_command();
CommandEntry ls_command();
CommandEntry get_command();
CommandEntry verify_command();
CommandEntry rm_command();
CommandEntry pin_command();
CommandEntry unpin_command();
CommandEntry status_command();
CommandEntry stats_command();
CommandEntry warm_command();
CommandEntry plan_command();
CommandEntry bench_command();
CommandEntry doctor_command();
CommandEntry scratch_create_command();
CommandEntry scratch_ls_command();
CommandEntry scratch_rm_command();
CommandEntry load_command();
CommandEntry drain_command();
CommandEntry retire_command();
CommandEntry backup_command();
CommandEntry meta_command();
CommandEntry store_command();
CommandEntry run_command();
CommandEntry agent_command();
CommandEntry grant_command();
CommandEntry revoke_command();
CommandEntry du_command();
CommandEntry profile_command();
CommandEntry top_command();
CommandEntry manual_command();

}  // namespace stokefs::cli
