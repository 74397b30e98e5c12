// The paths of a --files-from list. docs/staging.md gives the forms that it may take.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/id.h"
#include "core/result.h"

namespace stokefs {

class FileList {
 public:
  using MayExist = std::function<bool(std::string_view path)>;

  // "-" is standard input. `roots` are the ways to write the sources, longest first: a path in the
  // list may begin with a folder, which has a final slash, or be a file. A long text that names
  // nothing of the sources is refused near its start.
  static Result<FileList> read(const std::string& file, bool is_nul_separated,
                               std::span<const std::string> roots, const MayExist& may_exist);
  static Result<FileList> parse(std::string_view text, bool is_nul_separated,
                                std::span<const std::string> roots);

  [[nodiscard]] size_t size() const { return starts_.size(); }
  [[nodiscard]] std::string_view at(size_t number) const { return &text_[starts_[number]]; }
  [[nodiscard]] std::optional<size_t> find(std::string_view path) const;

  // Whether it names the path, or a folder above that stands for all in it.
  [[nodiscard]] bool covers(std::string_view path) const;
  [[nodiscard]] bool has_below(std::string_view folder) const;
  [[nodiscard]] bool is_all_within(std::string_view folder) const;

  // Then no folder stands for what is in it.
  [[nodiscard]] bool spells_out_folders() const { return spells_out_folders_; }

  [[nodiscard]] Id digest() const;

 private:
  Result<void> add(std::string_view line, size_t number, std::span<const std::string> roots);
  Result<void> sort();
  [[nodiscard]] size_t lower_bound(std::string_view path) const;

  std::string text_;            // Each path ends with a zero byte.
  std::vector<size_t> starts_;  // In order of path.
  bool spells_out_folders_ = false;
};

}  // namespace stokefs
