#include "job/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "core/signals.h"
#include "core/text.h"

namespace stokefs::job {
namespace {

constexpr Duration kStopTime = 10s;
constexpr size_t kShownLogBytes = 2 * kKiB;

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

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

// Between fork and exec, where other threads may have left locks held.
void prepare(const Launch& launch, pid_t parent, int stop_signal) {
  prctl(PR_SET_PDEATHSIG, stop_signal);
  if (getppid() != parent) {
    _exit(1);  // It has died too soon for that.
  }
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

bool outlives_sigterm(pid_t pid) {
  const auto status = read_small_file(fmt::format("/proc/{}/status", pid));
  const auto has_it = [&](std::string_view label) {
    const uint64_t mask = parse_number<uint64_t>(labelled_value(*status, label), 16).value_or(0);
    return ((mask >> (SIGTERM - 1U)) & 1U) != 0;
  };
  return status && (has_it("SigCgt:") || has_it("SigIgn:"));
}

Result<Words> own_command(const Words& arguments) {
  Words words{TRY(own_program())};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

Result<std::unique_ptr<Child>> Child::start(const Launch& launch) {
  Words words = launch.words;
  Words environment = environment_of(launch);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> variables = pointers_to(environment);
  const int stop_signal = launch.stop_signal == 0 ? private_stop_signal() : launch.stop_signal;
  const std::string context = "cannot run " + quote(words.front());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return os_error(errno, context);
  }
  const Fd reading(ends[0]);
  Fd writing(ends[1]);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    prepare(launch, parent, stop_signal);
    execvpe(arguments.front(), arguments.data(), variables.data());
    const int cause = errno;
    std::ignore = write(writing.get(), &cause, sizeof(cause));
    _exit(1);
  }
  if (pid < 0) {
    return os_error(errno, context);
  }
  writing = Fd();
  std::unique_ptr<Child> child(new Child(pid, stop_signal));
  if (int cause = 0; read(reading.get(), &cause, sizeof(cause)) > 0) {
    return os_error(cause, context);
  }
  return child;
}

Child::~Child() {
  ask_to_stop();
  if (!poll_until([this] { return status().has_value(); }, kStopTime)) {
    kill(pid_, SIGKILL);
    poll_until([this] { return status().has_value(); }, kStopTime);
  }
}

std::optional<int> Child::status() {
  if (int how = 0; !status_ && waitpid(pid_, &how, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(how) ? kSignalled + WTERMSIG(how) : WEXITSTATUS(how);
  }
  return status_;
}

void Child::ask_to_stop() {
  if (!status()) {
    kill(pid_, stop_signal_);
  }
}

Result<Service> Service::start(const Words& arguments, const Path& log) {
  const Fd file = TRY(open_file(log, O_WRONLY | O_CREAT | O_APPEND));
  auto child = TRY(Child::start(
      {.words = TRY(own_command(arguments)), .output = file.get(), .errors = file.get()}));
  return Service(arguments.front(), log, std::move(child));
}

Result<void> Service::check() {
  if (!child_->status()) {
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
