#include "core/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace stokefs {
namespace {

// The length of the multi-byte UTF-8 character that starts the text, or 0.
size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0xc2 || lead > 0xf4) {
    return 0;
  }
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  const auto continues = [](char byte) { return (byte & 0xc0) == 0x80; };
  const bool whole =
      text.size() >= length && std::ranges::all_of(text.substr(1, length - 1), continues);
  return whole ? length : 0;
}

// Those beyond ASCII that a terminal obeys, or that turn the direction of text.
bool is_control(std::string_view character) {
  return (character >= "\xc2\x80" && character <= "\xc2\x9f") ||
         (character.starts_with("\xe2\x80") && character.substr(2) >= "\xaa" &&
          character.substr(2) <= "\xae") ||
         (character.starts_with("\xe2\x81") && character.substr(2) >= "\xa6" &&
          character.substr(2) <= "\xa9");
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  auto refusal =
      fail(Errc::invalid, "{} is not a size; write it like 512M, 512MiB or 1.5g", quote(text));
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto* end = digits.data() + digits.size();
  if (const auto parsed = std::from_chars(digits.data(), end, number);
      parsed.ec != std::errc() || parsed.ptr != end) {
    return refusal;
  }
  std::string unit = lower_case(text.substr(digits.size()));
  unit.erase(0, unit.find_first_not_of(' '));

  int power = 0;
  if (!unit.empty() && unit != "b") {
    const size_t letter = std::string_view("kmgtp").find(unit.front());
    const std::string rest = unit.substr(1);
    if (letter == std::string_view::npos ||
        !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
      return refusal;
    }
    power = static_cast<int>(letter) + 1;
  }
  const double bytes = std::ldexp(number, 10 * power);
  if (bytes >= std::ldexp(1.0, 63)) {
    return fail(Errc::invalid, "the size {} is too large", quote(text));
  }
  return static_cast<uint64_t>(bytes);
}

Result<std::chrono::seconds> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, int>, 6> kUnits{
      {{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}, {"w", 7 * 86400}}};
  constexpr double kMaxSeconds = 100 * 365.0 * 86400;
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const auto* unit = std::ranges::find_if(
      kUnits, [&](const auto& each) { return each.first == text.substr(digits.size()); });
  double number = 0;
  const auto* end = digits.data() + digits.size();
  if (unit == kUnits.end() || std::from_chars(digits.data(), end, number).ptr != end ||
      number * unit->second < 1 || number * unit->second > kMaxSeconds) {
    return fail(Errc::invalid,
                "{} is not a time from 1 s to 100 years; write it like 90s, 30m, 12h, 7d or 2w",
                quote(text));
  }
  return std::chrono::seconds(std::llround(number * unit->second));
}

std::string format_size(uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  while (value >= 1024) {
    value /= 1024;
    ++unit;
  }
  return fmt::format("{:.{}f} {}", value, unit > 0 && value < 100 ? 1 : 0, kUnits[unit]);
}

std::string format_duration(std::chrono::duration<double> time) {
  const auto seconds = std::llround(time.count());
  if (time.count() < 9.95) {
    return fmt::format("{:.1f} s", time.count());
  }
  if (seconds < 60) {
    return fmt::format("{} s", seconds);
  }
  const auto and_rest = [](long long rest, std::string_view unit) {
    return rest == 0 ? "" : fmt::format(" {} {}", rest, unit);
  };
  if (seconds < 3600) {
    return fmt::format("{} min{}", seconds / 60, and_rest(seconds % 60, "s"));
  }
  if (seconds < 48LL * 3600) {
    return fmt::format("{} h{}", seconds / 3600, and_rest(seconds / 60 % 60, "min"));
  }
  return fmt::format("{} days{}", seconds / 86400, and_rest(seconds / 3600 % 24, "h"));
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string quote(std::string_view name) {
  std::string out = "\"";
  while (!name.empty()) {
    const auto byte = static_cast<uint8_t>(name.front());
    const size_t plain = byte >= 0x20 && byte < 0x7f ? 1 : utf8_length(name);
    if (plain > 0 && !is_control(name.substr(0, plain))) {
      out += name.substr(0, plain);
      name.remove_prefix(plain);
    } else {
      out += fmt::format("\\x{:02x}", byte);
      name.remove_prefix(1);
    }
  }
  return out + '"';
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    if (!piece.empty()) {
      pieces.push_back(piece);
    }
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  return pieces;
}

std::string_view labelled_value(std::string_view text, std::string_view label) {
  for (std::string_view line : split(text, '\n')) {
    if (line.starts_with(label)) {
      line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t", label.size())));
      return line.substr(0, line.find_first_of(" \t"));
    }
  }
  return {};
}

}  // namespace stokefs
