// Sizes, times and names as people write and read them.
#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/result.h"

namespace stokefs {

// "512M", "512MiB", "512mb", "1.5g" or plain bytes. Every unit is a power of 1024.
Result<uint64_t> parse_size(std::string_view text);

// "90s", "30m", "12h", "7d" or "2w", of 1 s to 100 years. The unit is required.
Result<std::chrono::seconds> parse_duration(std::string_view text);

// "138 GiB", "1.5 MiB", "12 B".
std::string format_size(uint64_t bytes);

// "0.4 s", "12 s", "3 min 20 s", "2 h 5 min", "7 days".
std::string format_duration(std::chrono::duration<double> time);

// "1 file", "2 files".
std::string count_of(uint64_t count, std::string_view noun);

// In double quotes, with control characters and bytes that are not UTF-8 written as \xNN.
std::string quote(std::string_view name);

// Of ASCII letters.
std::string lower_case(std::string_view text);

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// The pieces between separators, without empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

// The number that is the whole of the text.
template <class Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
  Number number{};
  const auto* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number, base);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

// The first word after `label` on the line that starts with it, as in /proc's "label value" files.
std::string_view labelled_value(std::string_view text, std::string_view label);

}  // namespace stokefs
