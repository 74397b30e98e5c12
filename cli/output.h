// Printing data: as JSON, or as a table.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "core/id.h"

namespace stokefs::cli {

using Json = nlohmann::ordered_json;

// On one line. Bytes that are not UTF-8 become U+FFFD.
void print_json(const Json& value);

// Null for a version that has none.
Json digest_json(const Id& digest);

// "2026-01-31 17:05".
std::string local_time(time_t unix_s);

// As quote() gives it, but with no quotation marks.
std::string printable(std::string_view name);

// "41%"; and "12 us", "3.5 ms" or "2.0 s".
std::string percent(double share);
std::string short_time(double seconds);

// Left-aligned columns.
std::string format_table(const std::vector<std::vector<std::string>>& rows);
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace stokefs::cli
