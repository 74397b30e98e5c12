// Dataset names, and NAME@N.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/result.h"

namespace stokefs {

namespace wire {
struct VersionInfoData;
}

// Leaves room for "@N" within the 255 bytes of a file name.
constexpr size_t kMaxDatasetNameBytes = 200;

Result<void> check_dataset_name(std::string_view name, std::string_view noun = "dataset");

// "NAME@N".
std::string label_of(const wire::VersionInfoData& version);

// A fixed version, or with no number the newest.
struct VersionName {
  std::string name;
  std::optional<uint64_t> number;

  static Result<VersionName> parse(std::string_view text);

  [[nodiscard]] std::string text() const;

  // Looks among versions that are ordered by name, then number.
  [[nodiscard]] Result<wire::VersionInfoData> find(
      std::span<const wire::VersionInfoData> versions) const;
};

// A name, or the beginning of names and then a star.
Result<void> check_name_or_prefix(std::string_view text);

}  // namespace stokefs
