// A pattern for paths. docs/staging.md gives the rules.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/result.h"

namespace stokefs {

class Glob {
 public:
  enum class Match : uint8_t { no, perhaps_below, yes };

  static Result<Glob> parse(std::string_view pattern);

  // Yes if it matches the path of those names, or a folder above that.
  [[nodiscard]] Match match(std::span<const std::string> names, bool is_directory) const;

  [[nodiscard]] const std::string& pattern() const { return pattern_; }

  // It, or any copy of it.
  [[nodiscard]] bool has_matched() const { return *has_matched_; }

 private:
  [[nodiscard]] uint64_t with_skips(uint64_t states) const;

  std::string pattern_;
  std::vector<std::string> steps_;
  std::shared_ptr<std::atomic<bool>> has_matched_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace stokefs
