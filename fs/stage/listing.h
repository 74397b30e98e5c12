// A source tree as it was listed: its entries in the order of the index, and its directories.
// Entries move to a temporary file when there are many, so memory grows with directories only.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "core/file.h"

namespace stokefs {

// Changes whenever a file's content may have.
struct Stamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t mtime_s = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_s = 0;
  int64_t ctime_ns = 0;

  static Stamp of(const struct stat& status);
  bool operator==(const Stamp&) const = default;
};

// For a file whose stamp is not the one that was listed.
Error changed_error(std::string_view path);

struct ListedEntry {
  struct Facts {
    Stamp stamp;
    uint32_t mode = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
    uint32_t folder = 0;  // Into Listing::folders: where the source has it.

    // For a directory, into Listing::directories. Else into Listing::link_groups, or kNoGroup.
    uint32_t group = 0;
    uint32_t reserved = 0;
  };

  static constexpr uint32_t kNoGroup = UINT32_MAX;

  Facts facts;
  std::string name;
  std::string link_target;
};

struct ListedDirectory {
  uint32_t parent = 0;
  uint32_t position = 0;
  uint32_t first_child = 0;
  uint32_t child_count = 0;
  uint32_t subdirectories = 0;
  uint32_t files = 0;  // At any depth.
  uint64_t bytes = 0;
};

// The hard links of one file.
struct LinkGroup {
  uint32_t first_position = 0;
  uint32_t links = 0;
};

// Takes entries, then gives them back in the same order.
class EntryQueue {
 public:
  explicit EntryQueue(size_t memory_bytes = 32 * kMiB) : memory_bytes_(memory_bytes) {}

  Result<void> push(const ListedEntry& entry);
  Result<ListedEntry> pop();

 private:
  Result<void> spill();
  Result<std::string_view> take(size_t count);

  size_t memory_bytes_;
  std::string newest_;
  Fd file_;
  uint64_t spilled_bytes_ = 0;
  uint64_t read_back_bytes_ = 0;
  std::string oldest_;
  size_t taken_bytes_ = 0;  // Of oldest_.
};

struct Listing {
  EntryQueue entries;
  uint32_t entry_count = 0;
  std::vector<std::string> folders;
  std::vector<ListedDirectory> directories;  // The root first, and each after its parent.
  std::vector<LinkGroup> link_groups;
  uint64_t data_bytes = 0;  // With hard links counted once.
};

}  // namespace stokefs
