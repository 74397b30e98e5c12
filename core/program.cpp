#include "core/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core/cancel_token.h"
#include "core/log.h"
#include "core/polling.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr char kReady = '+';
constexpr char kFailed = '-';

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

// It does not fork, which is slow in a large process.
Result<ChildProcess> spawn(Words words, int output, int errors, short flags,
                           const StopPolicy& stop = {}) {
  const std::vector<char*> arguments = pointers_to(words);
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
  return ChildProcess(pid, stop);
}

}  // namespace

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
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
  ChildProcess child = TRY(spawn(words, output.writing.get(), output.writing.get(), 0));
  const std::string printed = output.drain();
  if (child.wait() == 0) {
    return {};
  }
  return Error{Errc::io, printed.empty() ? quote(words.front()) + " failed"
                                         : printed.substr(0, printed.find_last_not_of('\n') + 1)};
}

Result<std::string> output_of_program(const Words& words, Duration patience,
                                      const CancelToken& cancel_token) {
  const Fd output(memfd_create("output", MFD_CLOEXEC));
  ChildProcess child = TRY(spawn(words, output.get(), STDERR_FILENO, POSIX_SPAWN_SETSIGMASK));
  poll_until([&] { return child.status() || cancel_token.is_cancelled(); }, patience);
  if (!child.status()) {
    child.signal(SIGKILL);
    child.wait();
    return fail(Errc::timed_out, "it did not end within {}", format_duration(patience));
  }
  if (const int status = child.wait(); status != 0) {
    return fail(Errc::io, "its exit status was {}", child.fatal_signal() == 0 ? status : -1);
  }
  return read_small_file(fmt::format("/proc/self/fd/{}", output.get()));
}

Result<ChildProcess> start_daemon(const Words& words, const Path& log) {
  const Fd file = TRY(open_log(log));
  return spawn(words, file.get(), file.get(), POSIX_SPAWN_SETSID, {.signal = SIGTERM});
}

Result<void> run_in_background(const Path& log,
                               const std::function<Result<void>(const Action& ready)>& body) {
  const Fd log_file = TRY(open_log(log));
  const Fd nothing = TRY(open_file("/dev/null", O_RDONLY));
  Pipe report = TRY(Pipe::open());
  const auto say = [&](const std::string& text) {
    std::ignore = write(std::exchange(report.writing, {}).get(), text.data(), text.size());
  };
  const auto live = [&]() -> int {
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
  };
  std::ignore = std::fflush(nullptr);
  ChildProcess child = TRY(ChildProcess::fork({}, live));
  const std::string said = report.drain();
  if (said.starts_with(kReady)) {
    child.detach();
    return {};
  }
  child.wait();
  return Error{Errc::io, said.empty() ? "its daemon died while starting" : said.substr(1)};
}

}  // namespace stokefs
