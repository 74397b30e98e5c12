// Printing data: as JSON, or as a table.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace stokefs::cli {

using Json = nlohmann::ordered_json;

// On one line. Bytes that are not UTF-8 become U+FFFD.
void print_json(const Json& value);

// Left-aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace stokefs::cli
