#include "core/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/backoff.h"
#include "core/cancel_token.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr char kReady = '+';
constexpr char kFailed = '-';

struct Pipe {
  Fd reading;
  Fd writing;

  static Result<Pipe> open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      return os_error(errno, "cannot make a pipe");
    }
    return Pipe{Fd(ends[0]), Fd(ends[1])};
  }

  // Closes this process's writing end, and reads until every other has been closed too.
  std::string drain() {
    writing = Fd();
    std::string text;
    std::array<char, 4096> piece{};
    for (ssize_t count = 0; (count = read(reading.get(), piece.data(), piece.size())) > 0;) {
      text.append(piece.data(), count);
    }
    return text;
  }
};

// Those that our caller passed down, beyond the standard three. A daemon that kept one, such as a
// shell's pipe or lock, would keep its other users waiting. Our own are all close-on-exec.
std::vector<int> inherited_descriptors() {
  std::vector<int> inherited;
  const auto names = list_directory("/proc/self/fd");
  for (const std::string& name : names ? *names : std::vector<std::string>()) {
    if (const int fd = parse_number<int>(name).value_or(0);
        fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0) {
      inherited.push_back(fd);
    }
  }
  return inherited;
}

Result<Fd> open_log(const Path& log) {
  return open_file(log, O_WRONLY | O_CREAT | O_APPEND);
}

Result<pid_t> spawn(Words words, int output, int errors, short flags) {
  std::vector<char*> arguments;
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, flags);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);  // Only for POSIX_SPAWN_SETSIGMASK.
  if ((flags & POSIX_SPAWN_SETSID) != 0) {
    posix_spawn_file_actions_addchdir_np(&files, "/");
  }
  for (const int inherited : inherited_descriptors()) {
    posix_spawn_file_actions_addclose(&files, inherited);
  }
  pid_t pid = 0;
  const int cause =
      posix_spawnp(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (cause != 0) {
    return os_error(cause, "cannot run " + quote(words.front()));
  }
  return pid;
}

constexpr uint64_t signal_bit(int number) {
  return uint64_t{1} << (number - 1);
}

}  // namespace

bool poll_until(const std::function<bool()>& condition, Duration patience) {
  const Deadline deadline = Clock::now() + patience;
  Backoff backoff(200us, 20ms);
  while (!condition()) {
    if (Clock::now() >= deadline) {
      return false;
    }
    std::this_thread::sleep_for(backoff.next());
  }
  return true;
}

bool is_on_path(std::string_view program) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(
      split(path != nullptr ? path : "/bin:/usr/bin", ':'),
      [&](auto folder) { return access((Path(folder) / program).c_str(), X_OK) == 0; });
}

Result<Path> own_program() {
  std::error_code problem;
  Path path = std::filesystem::read_symlink("/proc/self/exe", problem);
  if (problem) {
    return os_error(problem.value(), "cannot find this program in /proc");
  }
  return path;
}

Result<void> run_program(const Words& words) {
  Pipe output = TRY(Pipe::open());
  const pid_t pid = TRY(spawn(words, output.writing.get(), output.writing.get(), 0));
  const std::string printed = output.drain();
  int status = 0;
  if (waitpid(pid, &status, 0) == pid && status == 0) {
    return {};
  }
  return Error{Errc::io, printed.empty() ? quote(words.front()) + " failed"
                                         : printed.substr(0, printed.find_last_not_of('\n') + 1)};
}

Result<std::string> output_of_program(const Words& words, Duration patience,
                                      const CancelToken& cancel_token) {
  const Fd output(memfd_create("output", MFD_CLOEXEC));
  const pid_t pid = TRY(spawn(words, output.get(), STDERR_FILENO, POSIX_SPAWN_SETSIGMASK));
  int status = 0;
  pid_t ended = 0;
  poll_until(
      [&] {
        ended = waitpid(pid, &status, WNOHANG);
        return ended != 0 || cancel_token.is_cancelled();
      },
      patience);
  if (ended == 0) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return fail(Errc::timed_out, "it did not end within {}", format_duration(patience));
  }
  if (status != 0) {
    return fail(Errc::io, "its exit status was {}", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
  }
  return read_small_file(fmt::format("/proc/self/fd/{}", output.get()));
}

Result<pid_t> start_daemon(const Words& words, const Path& log) {
  const Fd file = TRY(open_log(log));
  return spawn(words, file.get(), file.get(), POSIX_SPAWN_SETSID);
}

Result<void> run_in_background(const Path& log,
                               const std::function<Result<void>(const Action& ready)>& body) {
  const Fd log_file = TRY(open_log(log));
  const Fd nothing = TRY(open_file("/dev/null", O_RDONLY));
  Pipe report = TRY(Pipe::open());
  std::ignore = std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) {
    return os_error(errno, "cannot start a process");
  }
  if (child > 0) {
    const std::string said = report.drain();
    if (said.starts_with(kReady)) {
      return {};
    }
    waitpid(child, nullptr, 0);
    return Error{Errc::io, said.empty() ? "its daemon died while starting" : said.substr(1)};
  }

  const auto say = [&](const std::string& text) {
    std::ignore = write(std::exchange(report.writing, {}).get(), text.data(), text.size());
  };
  for (const int inherited : inherited_descriptors()) {
    close(inherited);
  }
  const Result<void> outcome = body([&] {
    setsid();  // Only now, so that Ctrl-C ends a start that is taking long.
    dup2(nothing.get(), STDIN_FILENO);
    dup2(log_file.get(), STDOUT_FILENO);
    dup2(log_file.get(), STDERR_FILENO);
    say({kReady});
  });
  if (!outcome && report.writing) {
    say(kFailed + outcome.error().message);
  } else if (!outcome) {
    log::error("{}", outcome.error().message);
  }
  std::exit(outcome ? 0 : 1);
}

bool is_running_as(pid_t pid, std::string_view command) {
  const auto name = read_small_file(fmt::format("/proc/{}/comm", pid));
  const auto own_name = read_small_file("/proc/self/comm");
  const auto line = read_small_file(fmt::format("/proc/{}/cmdline", pid));  // Empty for a zombie.
  return pid != getpid() && name && own_name && *name == *own_name && line &&
         std::ranges::count(split(*line, '\0'), command) > 0;
}

bool shows_fatal_signal(std::string_view proc_status) {
  const auto mask = [&](std::string_view label) {
    return parse_number<uint64_t>(labelled_value(proc_status, label), 16).value_or(0);
  };
  uint64_t harmless = mask("SigBlk:") | mask("SigIgn:") | mask("SigCgt:");
  for (const int number :
       {SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU}) {
    harmless |= signal_bit(number);
  }
  return ((mask("SigPnd:") | mask("ShdPnd:")) & ~harmless) != 0;
}

pid_t process_of_threads(pid_t one, pid_t other) {
  const auto status = read_small_file(fmt::format("/proc/{}/task/{}/status", one, other));
  return status ? parse_number<pid_t>(labelled_value(*status, "Tgid:")).value_or(0) : 0;
}

namespace {

std::optional<bool> has_shared_mapping(pid_t process, uint64_t inode) {
  const auto maps = read_small_file(fmt::format("/proc/{}/maps", process));
  if (!maps) {
    return maps.error().code == Errc::not_found ? std::optional(false) : std::nullopt;
  }
  return std::ranges::any_of(split(*maps, '\n'), [&](std::string_view line) {
    const auto fields = split(line, ' ');  // Addresses, rights, offset, device and inode.
    return fields.size() > 4 && fields[1].ends_with('s') &&
           parse_number<uint64_t>(fields[4]) == inode;
  });
}

}  // namespace

std::optional<bool> can_write_to(pid_t process, uint64_t inode) {
  const Path folder = fmt::format("/proc/{}/fdinfo", process);
  const auto names = list_directory(folder);
  if (!names) {
    return names.error().code == Errc::not_found && process != 0 ? std::optional(false)
                                                                 : std::nullopt;
  }
  for (const std::string& name : *names) {
    const auto about = read_small_file(folder / name);
    if (!about && about.error().code == Errc::not_found) {
      continue;
    }
    // Linux before 5.14 does not give the number.
    const auto number =
        about ? parse_number<uint64_t>(labelled_value(*about, "ino:")) : std::nullopt;
    if (!number) {
      return std::nullopt;
    }
    if (number == inode && (parse_number<int>(labelled_value(*about, "flags:"), 8).value_or(0) &
                            O_ACCMODE) != O_RDONLY) {
      return true;
    }
  }
  return has_shared_mapping(process, inode);
}

bool has_fatal_signal(pid_t thread) {
  const auto status = read_small_file(fmt::format("/proc/{}/status", thread));
  return status && shows_fatal_signal(*status);
}

}  // namespace stokefs
