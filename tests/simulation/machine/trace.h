// What happens in a run. The digest covers every line, every turn of a thread and every packet's
// size, so two runs with one digest took the same steps. Only the thread whose turn it is may call.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "core/file.h"

namespace stokefs::simulation {

// In the run's folder. Its first line is the verdict, and each of the others has a count's name.
constexpr const char* kReportName = "report";

// Lines do not show the folder's name, which differs from run to run.
void begin_trace(const Path& folder, bool prints);

void add_to_digest(uint64_t value);
void add_line(std::string_view line);
void count(std::string_view name);

// Each writes the report and ends the program.
[[noreturn]] void end_as_passed();
[[noreturn]] void end_as_failed(std::string_view reason);

template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  add_line(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void violation(fmt::format_string<Args...> format, Args&&... args) {
  end_as_failed(fmt::format(format, std::forward<Args>(args)...));
}

template <class T>
T must(Result<T> outcome, std::string_view what) {
  if (!outcome) {
    violation("cannot {}: {}", what, outcome.error().message);
  }
  return std::move(outcome).take();
}

}  // namespace stokefs::simulation
