// A program that this one has started, and that does not outlive it.
#pragma once

#include <csignal>
#include <map>

#include "core/process.h"

namespace stokefs::job {

constexpr int kNotFound = 127;
constexpr int kSignalled = 128;  // Plus the signal's number, as a shell's exit status.

struct Launch {
  Words words;
  std::map<std::string, std::string> variables;
  Words unset_variables;

  // Without one, it is sheltered: it keeps this process's blocked signals, and only stop() ends it.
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

// Whether the process catches or ignores it.
bool outlives_sigterm(pid_t pid);

// This program, with these arguments.
Result<Words> own_command(const Words& arguments);

class Child {
 public:
  // Errc::not_found if there is no such program. Only the main thread may call it.
  static Result<std::unique_ptr<Child>> start(const Launch& launch);

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Once it has ended.
  std::optional<int> status();
  void ask_to_stop();

 private:
  Child(pid_t pid, int stop_signal) : pid_(pid), stop_signal_(stop_signal) {}

  pid_t pid_;
  int stop_signal_;
  std::optional<int> status_;
};

// A sheltered daemon of ours, with a log of its own.
class Service {
 public:
  static Result<Service> start(const Words& arguments, const Path& log);

  // Fails, with the end of its log, if it has ended.
  Result<void> check();

 private:
  Service(std::string name, Path log, std::unique_ptr<Child> child)
      : name_(std::move(name)), log_(std::move(log)), child_(std::move(child)) {}

  std::string name_;
  Path log_;
  std::unique_ptr<Child> child_;
};

// The last lines that were written to the file.
std::string last_lines(int fd);

}  // namespace stokefs::job
