#include "tests/simulation/machine/trace.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <fstream>
#include <map>

#include "core/checksum.h"
#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

struct Trace {
  std::string folder;
  bool prints = false;
  uint64_t digest = 0;
  std::map<std::string, uint64_t> counts;
};

Trace trace;

std::string stamped(std::string_view text) {
  std::string line = fmt::format("{:11.6f} {:9} {}", std::chrono::duration<double>(now()).count(),
                                 this_process().name, text);
  for (size_t at = 0; (at = line.find(trace.folder, at)) != std::string::npos;) {
    line.replace(at, trace.folder.size(), ".");
  }
  std::ranges::replace(line, '\n', ' ');
  return line;
}

[[noreturn]] void end_run(std::string_view verdict, int status) {
  std::ofstream report(Path(trace.folder) / kReportName);
  report << verdict << '\n';
  for (const auto& [name, number] : trace.counts) {
    report << number << ' ' << name << '\n';
  }
  report.close();
  std::ignore = std::fflush(stdout);
  _exit(status);
}

}  // namespace

void begin_trace(const Path& folder, bool prints) {
  trace.folder = folder;
  trace.prints = prints;
}

void add_to_digest(uint64_t value) {
  constexpr uint64_t kOddFactor = 0x9E3779B97F4A7C15;
  trace.digest = (std::rotl(trace.digest, 23) ^ value) * kOddFactor;
}

void add_line(std::string_view line) {
  const std::string whole = stamped(line);
  add_to_digest(crc32c(bytes_of(whole)));
  if (trace.prints) {
    fmt::print("{}\n", whole);
  }
}

void count(std::string_view name) {
  ++trace.counts[std::string(name)];
}

void end_as_passed() {
  trace.counts["simulated seconds"] = now() / 1s;
  end_run(fmt::format("digest {:016x}", trace.digest), 0);
}

void end_as_failed(std::string_view reason) {
  end_run(stamped(reason), 1);
}

}  // namespace stokefs::simulation
