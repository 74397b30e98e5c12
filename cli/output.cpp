#include "cli/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace stokefs::cli {

void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json digest_json(const Id& digest) {
  return digest.empty() ? Json() : Json(digest.hex());
}

std::string local_time(time_t unix_s) {
  tm parts{};
  if (localtime_r(&unix_s, &parts) == nullptr) {
    return "?";
  }
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M", &parts)};
}

std::string printable(std::string_view name) {
  const std::string quoted = quote(name);
  return quoted.substr(1, quoted.size() - 2);
}

std::string percent(double share) {
  return fmt::format("{:.0f}%", 100 * share);
}

std::string short_time(double seconds) {
  if (seconds < 1e-3) {
    return seconds == 0 ? "-" : fmt::format("{:.0f} us", seconds * 1e6);
  }
  return seconds < 1 ? fmt::format("{:.1f} ms", seconds * 1e3) : fmt::format("{:.1f} s", seconds);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    }
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  fmt::print("{}", format_table(rows));
}

}  // namespace stokefs::cli
