#include "job/launch.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/signals.h"
#include "core/text.h"

namespace stokefs::job {
namespace {

constexpr Duration kStopTime = 10s;
constexpr size_t kShownLogBytes = 2 * kKiB;

Words environment_of(const Launch& launch) {
  std::map<std::string, std::string> added = launch.variables;
  if (!launch.mask) {
    added[kShelterVariable] = "1";
  }
  Words all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::string name = text.substr(0, text.find('='));
    if (!added.contains(name) && std::ranges::count(launch.unset_variables, name) == 0) {
      all.push_back(text);
    }
  }
  for (const auto& [name, value] : added) {
    all.push_back(fmt::format("{}={}", name, value));
  }
  return all;
}

// In the format of /proc/PID/environ.
Result<Fd> file_with(const Words& variables) {
  Fd file(memfd_create(kVariablesFileName, MFD_CLOEXEC));
  const std::string text = fmt::format("{}", fmt::join(variables, std::string(1, '\0')));
  if (file.get() < 0 || write(file.get(), text.data(), text.size()) < 0) {
    return os_error(errno, "cannot keep the command's variables");
  }
  return file;
}

// Between fork and exec, where other threads may have left locks held.
void prepare(const Launch& launch) {
  if (launch.has_own_session) {
    setsid();
  }
  if (launch.output >= 0) {
    dup2(launch.output, STDOUT_FILENO);
  }
  if (launch.errors >= 0) {
    dup2(launch.errors, STDERR_FILENO);
  }
  if (!launch.keeps_descriptors) {
    dup2(launch.input >= 0 ? launch.input : open("/dev/null", O_RDONLY), STDIN_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  }
  if (launch.mask) {
    pthread_sigmask(SIG_SETMASK, &*launch.mask, nullptr);
  }
}

}  // namespace

Result<void> find_program(const std::string& program) {
  if (program.find('/') == std::string::npos && (program.empty() || !is_on_path(program))) {
    return fail(Errc::not_found, "there is no program {} on the PATH", quote(program));
  }
  return {};
}

Result<Words> own_command(const Words& arguments) {
  Words words{TRY(own_program())};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

Result<void> run_own_command(const Words& arguments) {
  constexpr std::string_view kPrefix = "stokefs: ";
  const auto ran = run_program(TRY(own_command(arguments)));
  if (ran) {
    return {};
  }
  const std::string& said = ran.error().message;
  return Error{Errc::io, said.substr(said.starts_with(kPrefix) ? kPrefix.size() : 0)};
}

Result<std::string> intercepting_preload() {
  constexpr const char* kName = "libstokefs-intercept.so";
  const Path folder = TRY(own_program()).parent_path();
  const Path installed = folder.parent_path() / "lib/stokefs" / kName;
  const Path library = access((folder / kName).c_str(), R_OK) == 0 ? folder / kName : installed;
  if (access(library.c_str(), R_OK) != 0) {
    return os_error(errno, "--intercept needs " + quote(library.native()))
        .with_remedy("Install StokeFS whole, or leave --intercept out.");
  }
  if (library.native().find_first_of(" :$") != std::string::npos) {
    return fail(
        Errc::invalid,
        "--intercept cannot preload {}: the loader gives a space, a colon and a dollar sign "
        "meanings of their own.\nInstall StokeFS under a path without them.",
        quote(library.native()));
  }
  const char* before = std::getenv("LD_PRELOAD");
  return before != nullptr && *before != '\0' ? fmt::format("{}:{}", before, library.native())
                                              : library.native();
}

Result<ChildProcess> start_child(const Launch& launch) {
  Words words = launch.words;
  Words environment = environment_of(launch);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> variables = pointers_to(environment);
  const StopPolicy stop{
      .signal = launch.stop_signal == 0 ? private_stop_signal() : launch.stop_signal,
      .patience = kStopTime,
      .follows_parent = true};
  Fd kept;
  if (!launch.kept_variables.empty()) {
    kept = TRY(file_with(launch.kept_variables));
  }
  Pipe report = TRY(Pipe::open());
  const auto execute = [&] {
    prepare(launch);
    if (kept.get() >= 0) {
      fcntl(kept.get(), F_DUPFD, kVariablesDescriptor);
    }
    execvpe(arguments.front(), arguments.data(), variables.data());
    const auto cause = static_cast<uint8_t>(errno);
    std::ignore = write(report.writing.get(), &cause, 1);
    return 1;
  };
  ChildProcess child = TRY(ChildProcess::fork(stop, execute));
  if (const std::string cause = report.drain(); !cause.empty()) {
    return os_error(static_cast<uint8_t>(cause.front()), "cannot run " + quote(words.front()));
  }
  return child;
}

Result<Service> Service::start(const Words& arguments, const Path& log) {
  const Fd file = TRY(open_file(log, O_WRONLY | O_CREAT | O_APPEND));
  auto child = TRY(start_child(
      {.words = TRY(own_command(arguments)), .output = file.get(), .errors = file.get()}));
  return Service(arguments.front(), log, std::move(child));
}

Result<void> Service::check() {
  if (!child_.status()) {
    return {};
  }
  return fail(Errc::io, "stokefs {} has ended:\n{}", name_,
              last_lines(TRY(open_file(log_, O_RDONLY)).get()));
}

std::string last_lines(int fd) {
  const uint64_t size = std::max<off_t>(0, lseek(fd, 0, SEEK_END));
  std::vector<uint8_t> said(kShownLogBytes);
  const auto count = read_at(fd, said, minus_or_zero(size, said.size()));
  std::string_view text = text_of(Bytes(said).first(count ? *count : 0));
  text.remove_prefix(size > said.size() ? text.find('\n') + 1 : 0);
  return std::string(text.substr(0, text.find_last_not_of('\n') + 1));
}

}  // namespace stokefs::job
