// Which paths of the sources go into the dataset. Safe to read from any thread.
#pragma once

#include <sys/types.h>

#include "transfer/source/file_list.h"
#include "transfer/source/glob.h"

namespace stokefs {

// The folder in which a drain keeps its record at a target.
constexpr std::string_view kRecordFolderName = ".stokefs-drain-record";

struct Selection {
  // A folder that is `passed` is in the dataset only if something in it is taken.
  enum class Choice : uint8_t { left, passed, taken };

  std::vector<Glob> includes;
  std::vector<Glob> excludes;
  std::optional<FileList> list;
  bool leaves_out_records = true;

  [[nodiscard]] bool is_all() const { return includes.empty() && excludes.empty() && !list; }

  [[nodiscard]] Choice choose(std::string_view path, bool is_directory) const;

  // For what lies in an archive that was itself taken.
  [[nodiscard]] Choice choose_by_excludes(std::string_view path, bool is_directory) const;

  // For an archive that may be opened as a folder: `passed` if its members must be chosen from.
  [[nodiscard]] Choice choose_archive(std::string_view path) const;

  // False if it is not worth a stat. The type is as from a listing, which may give 0.
  [[nodiscard]] bool may_need(std::string_view path, mode_t type) const;

  [[nodiscard]] Id digest() const;
};

}  // namespace stokefs
