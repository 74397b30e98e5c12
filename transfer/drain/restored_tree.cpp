#include "transfer/drain/restored_tree.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "core/hash.h"
#include "core/xattrs.h"

namespace stokefs::drain {
namespace {

// A drainer that kept no record gave a folder this suffix while another took its place.
constexpr std::string_view kOldAsideSuffix = ".stokefs-replaced";

template <class Map>
auto beneath(Map& map, const std::string& path) {
  return std::ranges::subrange(map.lower_bound(path + '/'),
                               map.lower_bound(path + '0'));  // '0' follows '/'.
}

// Says whether there were any.
Result<bool> put_back_folders(const Path& target, const TargetFiles& files) {
  bool has_any = false;
  for (const auto& [path, found] : files.found) {
    const std::string stem = path.substr(0, minus_or_zero(path.size(), kOldAsideSuffix.size()));
    if (path.ends_with(kOldAsideSuffix) && !files.found.contains(stem)) {
      TRY(checked(rename((target / path).c_str(), (target / stem).c_str()), "cannot put back",
                  path));
      has_any = true;
    }
  }
  return has_any;
}

// In microseconds, as stamps are: so what was written last is deleted first. Where times have only
// seconds, the smallest file of one is taken for its marker.
uint64_t order_of(const Facts& facts) {
  constexpr uint64_t kLast = 999999;
  const uint64_t within =
      facts.mtime_ns != 0 ? facts.mtime_ns / 1000 : kLast - std::min(facts.size, kLast);
  return (std::max<int64_t>(facts.mtime_s, 0) * (kLast + 1)) + within;
}

Entry unrecorded_entry(const std::string& path, const Found& found) {
  const Facts& facts = found.facts;
  const bool is_folder = S_ISDIR(facts.mode);
  const scratch::Time mtime(facts.mtime_s, facts.mtime_ns);
  Entry entry{.path = path,
              .mode = facts.mode,
              .order = order_of(facts),
              .content = is_folder ? Id::random() : Hasher().add(path).add(facts.stamp).result(),
              .fingerprint = is_folder ? 0 : fingerprint_of(found),
              .size = is_folder ? 0 : facts.size,
              .uid = facts.uid,
              .gid = facts.gid,
              .atime = mtime,
              .mtime = mtime,
              .ctime = scratch::time_now()};
  for (const auto& [name, value] : unpack_xattrs(found.xattrs)) {
    entry.xattrs.push_back({.name = name, .value = value});
  }
  return entry;
}

class TreeReader {
 public:
  TreeReader(const Context& context, const Head& head, const std::string& top)
      : context_(context), head_(head), top_(top) {}

  Result<RestoredTree> run() {
    TRY(read());
    // Whoever names a path that the volume no longer had wants what is left of it.
    takes_all_ =
        head_.header.round == 0 ||
        (!top_.empty() && std::ranges::none_of(entries_, [this](const auto& each) {
          return each.second.presence == Presence::present && is_at_or_beneath(each.first, top_);
        }));
    for (const auto& [path, found] : tree_.files.found) {
      if (!S_ISDIR(found.facts.mode) &&
          !head_.announced.contains(object_key(path, found.facts.mode))) {
        take_file(path, found);
      }
    }
    part_files_from_folders();
    for (const auto& [path, found] : tree_.files.found) {
      if (S_ISDIR(found.facts.mode) && !path.empty()) {
        take_folder(path, found);
      }
    }
    for (const auto& [path, entry] : entries_) {
      if (is_at_or_beneath(path, top_) && !tree_.nodes.contains(path) &&
          !tree_.leftovers.contains(path)) {
        take_unlisted(entry);
      }
    }
    add_folders_above();
    note_other_parts();
    return std::move(tree_);
  }

 private:
  Result<void> read() {
    RecordLog log(context_.target);
    entries_ = TRY(log.read_entries(head_.header));
    std::erase_if(entries_,
                  [](const auto& each) { return each.second.presence == Presence::erased; });
    tree_.files = TRY(list_target(context_, top_, entries_));
    if (head_.header.number == 0 && context_.target.is_directory() &&
        TRY(put_back_folders(context_.client.volume().target, tree_.files))) {
      tree_.files = TRY(list_target(context_, top_, entries_));
    }
    if (TRY(log.peek()).number != head_.header.number) {
      return fail(Errc::conflict, "another volume is draining to it");
    }
    return {};
  }

  [[nodiscard]] const Entry* entry_at(std::string_view path) const {
    const auto found = entries_.find(path);
    return found == entries_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] bool is_disowned(const Found& found) const {
    return head_.header.disowned_unix_s != 0 && found.facts.mtime_s <= head_.header.disowned_unix_s;
  }

  void add_recorded(const Entry& entry, const Found* found) {
    RestoredTree::Node& node = tree_.nodes[entry.path] = {entry, found, true};
    tree_.differs_from_record |=
        std::exchange(node.entry.presence, Presence::present) != Presence::present;
  }

  void add_unrecorded(const std::string& path, const Found& found) {
    tree_.nodes[path] = {unrecorded_entry(path, found), &found};
    tree_.differs_from_record = true;
  }

  void take_file(const std::string& path, const Found& found) {
    const Entry* entry = entry_at(path);
    const bool is_drained = entry != nullptr && is_as_drained(*entry, found);
    if (entry != nullptr && !is_drained) {
      tree_.changed.push_back(path);
    }
    if (is_drained &&
        (entry->presence == Presence::present || entry->presence == Presence::missing)) {
      add_recorded(*entry, &found);
    } else if (takes_all_ || (entry != nullptr && !is_drained)) {
      add_unrecorded(path, found);
    } else if (is_drained) {
      tree_.leftovers[path] = *entry;
    } else if (!is_within_replaced(path)) {
      is_disowned(found) ? void(++tree_.disowned_files) : add_unrecorded(path, found);
    }
  }

  // One that is not taken here comes back if something in it is.
  void take_folder(const std::string& path, const Found& found) {
    const Entry* entry = entry_at(path);
    if (tree_.nodes.contains(path)) {
      return;
    }
    if (entry != nullptr && S_ISDIR(entry->mode) &&
        (entry->presence != Presence::leftover || takes_all_)) {
      add_recorded(*entry, &found);
    } else if (entry != nullptr && S_ISDIR(entry->mode)) {
      tree_.leftovers[path] = *entry;
    } else if (takes_all_ || (beneath(tree_.files.found, path).empty() &&
                              !is_within_replaced(path) && !is_disowned(found))) {
      add_unrecorded(path, found);
    }
  }

  // S3 has no folders, so one is gone if all the files that it had are.
  [[nodiscard]] bool is_folder_on_s3(const std::string& path) const {
    const auto is_file = [](const auto& each) {
      return is_object(each.second.mode) && each.second.presence == Presence::present;
    };
    return !beneath(tree_.files.found, path).empty() ||
           std::ranges::none_of(beneath(entries_, path), is_file);
  }

  // Folders come before what they have.
  void take_unlisted(const Entry& entry) {
    const bool needs_no_file =
        S_ISDIR(entry.mode)
            ? entry.path.empty() || (!context_.target.is_directory() && is_folder_on_s3(entry.path))
            : !is_object(entry.mode);
    const std::string_view parent = parent_of(entry.path);
    const auto above = tree_.nodes.find(parent);
    const bool has_parent = !tree_.missing.contains(parent) &&
                            (above == tree_.nodes.end() || S_ISDIR(above->second.entry.mode));
    if (needs_no_file && has_parent && entry.presence == Presence::present) {
      add_recorded(entry, nullptr);
    } else if (needs_no_file && entry.presence == Presence::leftover) {
      tree_.leftovers[entry.path] = entry;
    } else {
      tree_.missing[entry.path] = entry;
      tree_.differs_from_record |= entry.presence != Presence::missing;
    }
  }

  // On S3 a name can be both. The newer keeps it.
  void part_files_from_folders() {
    std::vector<std::pair<std::string, std::string>> moves;
    for (const auto& [path, node] : tree_.nodes) {
      const auto inner = beneath(tree_.nodes, path);
      if (inner.empty()) {
        continue;
      }
      const std::string aside = path_when_replaced(path, 0);
      if (std::ranges::any_of(inner, [time = node.entry.mtime](const auto& each) {
            return time < each.second.entry.mtime;
          })) {
        moves.emplace_back(path, aside);
        continue;
      }
      for (const auto& [inner_path, unused] : inner) {
        moves.emplace_back(inner_path, aside + inner_path.substr(path.size()));
      }
    }
    for (const auto& [from, to] : moves) {
      if (auto moved = tree_.nodes.extract(from)) {
        moved.mapped().entry.path = moved.key() = to;
        tree_.nodes.insert(std::move(moved));
      }
    }
  }

  void add_folder(const std::string& path) {
    const Entry* entry = entry_at(path);
    const auto found = tree_.files.found.find(path);
    tree_.leftovers.erase(path);
    tree_.missing.erase(path);
    if (entry != nullptr && S_ISDIR(entry->mode)) {
      add_recorded(*entry, nullptr);
    } else if (found != tree_.files.found.end() && S_ISDIR(found->second.facts.mode)) {
      add_unrecorded(path, found->second);
    } else {
      const Facts facts{.mtime_s = std::time(nullptr),
                        .mode = S_IFDIR | 0755,
                        .uid = geteuid(),
                        .gid = getegid()};
      tree_.nodes[path] = {unrecorded_entry(path, {.facts = facts})};
      tree_.differs_from_record = true;
    }
  }

  void add_folders_above() {
    for (const auto& [path, node] : tree_.nodes) {
      for (std::string_view above = parent_of(path); !above.empty() && !tree_.nodes.contains(above);
           above = parent_of(above)) {
        add_folder(std::string(above));
      }
    }
    if (const Entry* top = entry_at("")) {
      add_recorded(*top, nullptr);
    }
  }

  // So that a folder which the volume makes there replaces the old one, and is not mixed with it.
  void note_other_parts() {
    for (const auto& [path, entry] : entries_) {
      if (!is_at_or_beneath(path, top_) && !tree_.nodes.contains(path)) {
        (tree_.leftovers[path] = entry).presence = Presence::unrestored;
      }
    }
  }

  const Context& context_;
  const Head& head_;
  const std::string& top_;
  Entries entries_;
  bool takes_all_ = false;
  RestoredTree tree_;
};

}  // namespace

Result<RestoredTree> read_restored_tree(const Context& context, const Head& head,
                                        const std::string& top) {
  return TreeReader(context, head, top).run();
}

}  // namespace stokefs::drain
