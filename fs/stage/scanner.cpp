#include "fs/stage/scanner.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "core/text.h"
#include "meta/segment.h"

namespace stokefs {
namespace {

constexpr uint64_t kWarningsOfOneKind = 10;

using FileIdentity = std::pair<uint64_t, uint64_t>;

FileIdentity identity_of(const ListedEntry& entry) {
  return {entry.facts.stamp.device, entry.facts.stamp.inode};
}

ListedEntry entry_of(const struct stat& status, uint32_t folder, std::string name) {
  const bool linked = status.st_nlink > 1 && !S_ISDIR(status.st_mode);
  return {.facts = {.stamp = Stamp::of(status),
                    .mode = status.st_mode,
                    .uid = status.st_uid,
                    .gid = status.st_gid,
                    .folder = folder,
                    .group = linked ? 0 : ListedEntry::kNoGroup},
          .name = std::move(name)};
}

std::string_view special_kind(mode_t mode) {
  if (S_ISSOCK(mode)) {
    return "socket";
  }
  return S_ISFIFO(mode) ? "named pipe" : "device";
}

class Scanner {
 public:
  Scanner(bool follow_links, Progress& progress)
      : follow_links_(follow_links), progress_(progress) {}

  Result<Listing> scan(const std::vector<Path>& sources) {
    TRY(begin(sources));
    while (!pending_.empty()) {
      const Pending directory = std::move(pending_.back());
      pending_.pop_back();
      TRY(visit(directory));
    }
    for (const ListedDirectory& directory :
         listing_.directories | std::views::drop(1) | std::views::reverse) {
      listing_.directories[directory.parent].files += directory.files;
      listing_.directories[directory.parent].bytes += directory.bytes;
    }
    summarise();
    return std::move(listing_);
  }

 private:
  // A directory of a source, and the folder that it was found in.
  struct Origin {
    FileIdentity identity;
    uint32_t above = ListedEntry::kNoGroup;
  };

  struct Pending {
    uint32_t number = 0;
    size_t depth = 0;
    std::vector<uint32_t> folders;  // Those that merge into it.
  };

  uint32_t add_folder(std::string path, const Origin& origin) {
    listing_.folders.push_back(std::move(path));
    origins_.push_back(origin);
    return static_cast<uint32_t>(origins_.size() - 1);
  }

  [[nodiscard]] std::string path_of(uint32_t folder, std::string_view name) const {
    return Path(listing_.folders[folder]) / name;
  }

  [[nodiscard]] std::string shown(const ListedEntry& entry) const {
    return quote(path_of(entry.facts.folder, entry.name));
  }

  Result<void> begin(const std::vector<Path>& sources) {
    Pending root;
    std::optional<ListedEntry> top;
    for (const Path& source : sources) {
      struct stat status{};
      if (stat(source.c_str(), &status) != 0) {
        const int cause = errno;
        return os_error(cause, "cannot read " + quote(source.native()));
      }
      if (S_ISDIR(status.st_mode)) {
        const ListedEntry entry = entry_of(status, 0, "");
        root.folders.push_back(add_folder(source, {identity_of(entry)}));
        top = top.value_or(entry);
      } else if (S_ISREG(status.st_mode)) {
        const Path parent = source.has_parent_path() ? source.parent_path() : ".";
        loose_files_.push_back(entry_of(status, add_folder(parent, {}), source.filename()));
      } else {
        return fail(Errc::invalid, "{} is a {}, not a folder or a file", quote(source.native()),
                    special_kind(status.st_mode));
      }
    }
    ListedEntry entry = top.value_or(ListedEntry{.facts = {.stamp = {.mtime_s = std::time(nullptr)},
                                                           .mode = S_IFDIR | 0755,
                                                           .uid = geteuid(),
                                                           .gid = getegid()}});
    entry.facts.group = 0;
    listing_.directories.emplace_back();
    listing_.entry_count = 1;
    pending_.push_back(std::move(root));
    return listing_.entries.push(entry);
  }

  Result<void> read_folder(uint32_t folder, size_t depth, std::vector<ListedEntry>& children) {
    const Fd fd = TRY(open_file(listing_.folders[folder], O_RDONLY | O_DIRECTORY));
    auto names = list_directory(fd.get());
    if (!names) {
      return names.error().within(quote(listing_.folders[folder]));
    }
    children.reserve(children.size() + names->size());
    for (std::string& name : *names) {
      struct stat status{};
      if (fstatat(fd.get(), name.c_str(), &status, follow_links_ ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        const int cause = errno;
        return os_error(cause, (follow_links_ ? "cannot read or follow " : "cannot read ") +
                                   quote(path_of(folder, name)));
      }
      ListedEntry entry = entry_of(status, folder, std::move(name));
      if (S_ISLNK(status.st_mode)) {
        TRY(read_link(fd.get(), depth, entry));
      } else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
        if (++skipped_ <= kWarningsOfOneKind) {
          progress_.warn(
              fmt::format("skipping the {} {}", special_kind(status.st_mode), shown(entry)));
        }
        continue;
      }
      children.push_back(std::move(entry));
      progress_.counting(++seen_);
    }
    return {};
  }

  Result<void> read_link(int folder, size_t depth, ListedEntry& entry) {
    std::string target(kMaxLinkTargetBytes + 1, '\0');
    const ssize_t length = readlinkat(folder, entry.name.c_str(), target.data(), target.size());
    if (length < 0 || std::cmp_greater(length, kMaxLinkTargetBytes)) {
      const int cause = length < 0 ? errno : ENAMETOOLONG;
      return os_error(cause, "cannot read the link " + shown(entry));
    }
    entry.link_target = target.substr(0, length);
    if (leaves_tree(entry.link_target, depth) && ++leaving_ <= kWarningsOfOneKind) {
      progress_.warn(fmt::format("the link {} points outside the dataset, to {}", shown(entry),
                                 quote(entry.link_target)));
    }
    return {};
  }

  // Leaves one child of each name, and gives the further sources of each merged directory.
  Result<std::multimap<std::string, ListedEntry>> merge(std::vector<ListedEntry>& children) const {
    std::ranges::sort(children, {},
                      [](const auto& each) { return std::tie(each.name, each.facts.folder); });
    std::multimap<std::string, ListedEntry> merged;
    size_t kept = 0;  // In place, since a directory can have millions.
    for (ListedEntry& child : children) {
      if (kept == 0 || children[kept - 1].name != child.name) {
        std::swap(children[kept++], child);
      } else if (S_ISDIR(child.facts.mode) && S_ISDIR(children[kept - 1].facts.mode)) {
        merged.emplace(child.name, child);
      } else {
        return fail(Errc::conflict,
                    "{} and {} would have the same path in the dataset.\n"
                    "Stage a folder that holds both, or stage them as two datasets.",
                    shown(children[kept - 1]), shown(child));
      }
    }
    children.resize(kept);
    return merged;
  }

  Result<void> visit(const Pending& directory) {
    std::vector<ListedEntry> children = std::exchange(loose_files_, {});
    for (const uint32_t folder : directory.folders) {
      TRY(read_folder(folder, directory.depth, children));
    }
    const auto merged = TRY(merge(children));
    std::ranges::sort(children, [](const ListedEntry& left, const ListedEntry& right) {
      return std::is_lt(compare_siblings(left.name, S_ISDIR(left.facts.mode), right.name,
                                         S_ISDIR(right.facts.mode)));
    });
    if (listing_.entry_count + children.size() > kMaxEntries) {
      return fail(Errc::invalid, "a dataset can have at most {} entries", kMaxEntries);
    }
    listing_.directories[directory.number].first_child = listing_.entry_count;
    listing_.directories[directory.number].child_count = static_cast<uint32_t>(children.size());

    const auto earlier = static_cast<ptrdiff_t>(pending_.size());
    for (ListedEntry& child : children) {
      TRY(S_ISDIR(child.facts.mode) ? add_directory(directory, child, merged)
                                    : add_leaf(directory, child));
      TRY(listing_.entries.push(child));
      ++listing_.entry_count;
    }
    std::reverse(pending_.begin() + earlier, pending_.end());
    return {};
  }

  Result<uint32_t> enter(const ListedEntry& entry) {
    for (uint32_t above = entry.facts.folder; above != ListedEntry::kNoGroup;
         above = origins_[above].above) {
      if (origins_[above].identity == identity_of(entry)) {
        return fail(Errc::invalid, "{} leads in a loop back to {}", shown(entry),
                    quote(listing_.folders[above]));
      }
    }
    return add_folder(path_of(entry.facts.folder, entry.name),
                      {identity_of(entry), entry.facts.folder});
  }

  Result<void> add_directory(const Pending& parent, ListedEntry& entry,
                             const std::multimap<std::string, ListedEntry>& merged) {
    TRY(check_name(entry));
    entry.facts.group = static_cast<uint32_t>(listing_.directories.size());
    Pending directory{.number = entry.facts.group, .depth = parent.depth + 1};
    directory.folders.push_back(TRY(enter(entry)));
    for (auto [other, end] = merged.equal_range(entry.name); other != end; ++other) {
      directory.folders.push_back(TRY(enter(other->second)));
    }
    pending_.push_back(std::move(directory));
    ++listing_.directories[parent.number].subdirectories;
    listing_.directories.push_back({.parent = parent.number, .position = listing_.entry_count});
    return {};
  }

  Result<void> add_leaf(const Pending& parent, ListedEntry& entry) {
    TRY(check_name(entry));
    const uint64_t size = entry.facts.stamp.size;
    if (size > kMaxFileBytes) {
      return fail(Errc::invalid, "{} is larger than the {} that a file may be", shown(entry),
                  format_size(kMaxFileBytes));
    }
    bool is_first_link = true;
    if (entry.facts.group != ListedEntry::kNoGroup) {
      const auto [group, is_new] = link_groups_.try_emplace(
          identity_of(entry), static_cast<uint32_t>(listing_.link_groups.size()),
          entry.facts.stamp);
      if (is_new) {
        listing_.link_groups.push_back({.first_position = listing_.entry_count});
      } else if (group->second.second != entry.facts.stamp) {
        return changed_error(path_of(entry.facts.folder, entry.name));
      }
      entry.facts.group = group->second.first;
      ++listing_.link_groups[entry.facts.group].links;
      is_first_link = is_new;
    }
    if (S_ISREG(entry.facts.mode)) {
      ++listing_.directories[parent.number].files;
      listing_.directories[parent.number].bytes += size;
      listing_.data_bytes += is_first_link ? size : 0;
    }
    return {};
  }

  [[nodiscard]] Result<void> check_name(const ListedEntry& entry) const {
    if (entry.name.size() > kMaxNameBytes) {
      return fail(Errc::invalid, "the name of {} is longer than {} bytes", shown(entry),
                  kMaxNameBytes);
    }
    return {};
  }

  void summarise() {
    if (skipped_ > kWarningsOfOneKind) {
      progress_.warn(fmt::format("skipping {} sockets, devices and named pipes in all", skipped_));
    }
    if (leaving_ > 0) {
      progress_.warn(fmt::format(
          "{} will lead out of the dataset, and may not resolve on a mount; add --follow-links to "
          "stage what links point to",
          count_of(leaving_, "link")));
    }
  }

  bool follow_links_;
  Progress& progress_;
  Listing listing_;
  std::vector<Origin> origins_;   // Beside listing_.folders.
  std::vector<Pending> pending_;  // The next one last.
  std::vector<ListedEntry> loose_files_;
  std::map<FileIdentity, std::pair<uint32_t, Stamp>> link_groups_;
  uint64_t seen_ = 0;
  uint64_t skipped_ = 0;
  uint64_t leaving_ = 0;
};

}  // namespace

bool leaves_tree(std::string_view target, size_t depth) {
  for (const std::string_view step : split(target, '/')) {
    if (step == "..") {
      if (depth-- == 0) {
        return true;
      }
    } else if (step != ".") {
      ++depth;
    }
  }
  return target.starts_with('/');
}

Result<Listing> scan_sources(const std::vector<Path>& sources, bool follow_links,
                             Progress& progress) {
  return Scanner(follow_links, progress).scan(sources);
}

}  // namespace stokefs
