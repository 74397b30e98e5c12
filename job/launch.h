// Starting the programs of a job, which do not outlive this one. For the main thread.
#pragma once

#include <csignal>
#include <map>

#include "core/program.h"

namespace stokefs::job {

constexpr int kNotFound = 127;

// A program may clear its environment, or write its title over it. So one can also be given its
// variables in a file, which it has open under this number, or the next that is free.
constexpr int kVariablesDescriptor = 211;
constexpr const char* kVariablesFileName = "stokefs-variables";

struct Launch {
  Words words;
  std::map<std::string, std::string> variables;
  Words unset_variables;
  Words kept_variables;  // For that file, as NAME=VALUE.

  // Without one, it is sheltered: it keeps this process's blocked signals, and only its stop
  // signal ends it.
  std::optional<sigset_t> mask;
  bool keeps_descriptors = false;  // Standard input, and those beyond the standard three.
  bool has_own_session = false;
  int input = -1;   // -1 for what `keeps_descriptors` says.
  int output = -1;  // -1 for this process's.
  int errors = -1;
  int stop_signal = 0;  // 0 for the private one.
};

// A path is taken on trust, since it may be on a mount that is yet to be made.
Result<void> find_program(const std::string& program);

// This program, with these arguments.
Result<Words> own_command(const Words& arguments);

// Runs that to its end. If it fails, the error is the one that it printed.
Result<void> run_own_command(const Words& arguments);

// LD_PRELOAD, with the intercepting library after what it has now.
Result<std::string> intercepting_preload();

// Errc::not_found if there is no such program.
Result<ChildProcess> start_child(const Launch& launch);

// A sheltered daemon of ours, with a log of its own.
class Service {
 public:
  static Result<Service> start(const Words& arguments, const Path& log);

  // Fails, with the end of its log, if it has ended.
  Result<void> check();

 private:
  Service(std::string name, Path log, ChildProcess child)
      : name_(std::move(name)), log_(std::move(log)), child_(std::move(child)) {}

  std::string name_;
  Path log_;
  ChildProcess child_;
};

// The last lines that were written to the file.
std::string last_lines(int fd);

}  // namespace stokefs::job
