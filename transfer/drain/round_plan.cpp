#include "transfer/drain/round_plan.h"

#include <algorithm>
#include <ranges>

#include "transfer/drain/mirrors.h"
#include "transfer/drain/target.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

using scratch::InodeData;

bool is_at_target(const Entry& entry) {
  return entry.presence != Presence::missing && (is_object(entry.mode) || S_ISDIR(entry.mode));
}

// The highest of the set's paths that is `path` or lies above it. Empty if none does.
std::string_view highest_of(const std::set<std::string, std::less<>>& paths,
                            std::string_view path) {
  for (size_t slash = path.find('/'); slash != std::string_view::npos;
       slash = path.find('/', slash + 1)) {
    if (paths.contains(path.substr(0, slash))) {
      return path.substr(0, slash);
    }
  }
  return paths.contains(path) ? path : "";
}

class Planner {
 public:
  Planner(const Context& context, const scratch::VolumeData& volume,
          const scratch::RoundData& round)
      : client_(context.client),
        target_(context.target),
        volume_(volume),
        round_(round),
        compares_all_(volume.compares_all || volume.overwrites || volume.round == 0),
        drains_deletes_(volume.drains_deletes && round.drained >= volume.deletes_since) {}

  Result<RoundPlan> run() {
    TRY(compares_all_ ? compare_all() : compare_changes());
    dispose_of_old();
    find_twins();
    put_in_order();
    plan_.has_news |= compares_all_ || !plan_.changes_only_times;
    return std::move(plan_);
  }

 private:
  struct Change {
    scratch::EntryData entry;
    InodeData inode;
    Entry mirror;
  };

  // Where in the volume a name was met.
  struct Setting {
    std::optional<size_t> top;  // The new folder that it appears with.
    bool replaces = false;
    bool is_free = false;
    bool has_moved = false;
    bool is_missing = false;  // A folder above it has been taken from the target.
  };

  // Gives whether there are more.
  Result<bool> list_changes(scratch::TextData& after, std::map<std::string, Change>& changes) {
    scratch::ListingData page = TRY(client_.ask(scratch::kListChanges, after));
    for (size_t i = 0; i < std::min({page.entries.size(), page.inodes.size(), page.mirrors.size()});
         ++i) {
      changes[page.entries[i].name] = {page.entries[i], std::move(page.inodes[i]),
                                       std::move(page.mirrors[i])};
    }
    after.text = page.next;
    return !after.text.empty();
  }

  Result<void> load_mirrors_beneath(const std::string& path) {
    return for_each_mirror(client_, path, scratch::Reach::all, [this](Entry& mirror) {
      unmatched_.insert(mirror.path);
      plan_.old[mirror.path] = mirror;
      return Result<void>();
    });
  }

  Result<void> compare_all() {
    std::map<std::string, Change> changes;
    scratch::TextData start;
    TRY(list_changes(start, changes));
    const Change& top = changes[""];
    update(top.mirror, "", top.inode);
    TRY(load_mirrors_beneath(""));
    return take_children("", scratch::kRoot, {});
  }

  // Unless the target has this very folder, all that lies beneath a path is compared.
  Result<void> compare_changes() {
    std::map<std::string, Change> changes;
    for (scratch::TextData after; TRY(list_changes(after, changes));) {
    }
    std::set<std::string, std::less<>> compared;
    for (const auto& [path, change] : changes) {
      const auto& [entry, inode, mirror] = change;
      if (!highest_of(compared, path).empty()) {
        continue;
      }
      if (path.empty() || (S_ISDIR(inode.mode) && is_current(mirror, inode))) {
        update(mirror, path, inode);
        continue;
      }
      if (mirror.mode != 0) {
        unmatched_.insert(path);
        plan_.old[path] = mirror;
      }
      if (S_ISDIR(mirror.mode)) {
        TRY(load_mirrors_beneath(path));
      }
      if (S_ISDIR(mirror.mode) || S_ISDIR(inode.mode)) {
        compared.insert(path);
      }
      TRY(take(path, entry, inode, {}));
    }
    return {};
  }

  [[nodiscard]] bool is_current(const Entry& mirror, const InodeData& inode) const {
    return mirror.presence == Presence::present &&
           mirror.content == scratch::content_of(volume_.id, inode);
  }

  size_t add_entry(const std::string& path, const InodeData& inode, uint64_t order) {
    const size_t number = entries().size();
    entries().emplace_back(entry_of(volume_.id, path, inode)).order = order;
    if (inode.xattr_bytes > 0) {
      plan_.with_xattrs.push_back(number);
    }
    if (S_ISREG(inode.mode) && inode.used_bytes != inode.size) {
      plan_.with_holes.push_back(number);
    }
    return number;
  }

  void add_step(Move move, size_t entry, const Entry& old) {
    plan_.record.steps.push_back({.move = move,
                                  .entry = static_cast<uint32_t>(entry),
                                  .old_mode = old.mode,
                                  .old_mtime = old.mtime});
  }

  // The target has its content. A folder's time is set again in any case, since placing changes it.
  void update(const Entry& old, const std::string& path, const InodeData& inode) {
    const Entry entry = entry_of(volume_.id, path, inode);
    const bool is_folder = S_ISDIR(inode.mode);
    const bool is_same = has_same_attributes(old, entry);
    if (is_same && !is_folder && !compares_all_) {
      return;
    }
    plan_.has_news |= !is_same;
    const bool is_only_time =
        is_folder && (old.mode == 0 || has_same_access(old, entry)) && inode.ctime == inode.mtime;
    plan_.changes_only_times &= is_same || is_only_time;
    const size_t number = add_entry(path, inode, old.order);
    entries()[number].fingerprint = old.fingerprint;
    const bool may_have_acl = inode.xattr_bytes > 0;
    const bool shows = may_have_acl || !has_same_access(old, entry) || old.mtime != entry.mtime;
    if (target_.is_directory() && (is_folder || (is_object(inode.mode) && shows))) {
      add_step(Move::set_attributes, number, old);
    }
  }

  Result<void> take(const std::string& path, const scratch::EntryData& name, const InodeData& inode,
                    Setting setting) {
    const auto known = plan_.old.find(path);
    const Entry old =
        known == plan_.old.end() ? Entry{.presence = Presence::missing} : known->second;
    if (inode.version == 0) {  // It is gone, or has never been closed or synced.
      if (inode.number != 0 && !setting.top && is_object(old.mode)) {
        being_replaced_.insert(path);
      }
      return {};
    }
    unmatched_.erase(path);
    setting.has_moved |= name.is_renamed && name.named > round_.drained;
    if (setting.has_moved) {
      moved_.insert(inode.number);
    }
    setting.is_missing |= old.mode != 0 && old.presence == Presence::missing;
    if (!setting.top && !setting.is_missing && is_current(old, inode)) {
      update(old, path, inode);
    } else {
      TRY(add_new(path, S_ISDIR(inode.mode) ? name.named : std::max(inode.closed, name.named),
                  inode, old, setting));
    }
    return S_ISDIR(inode.mode) ? take_children(path, inode.number, setting) : Result<void>();
  }

  // Makes `setting` that of its children.
  Result<void> add_new(const std::string& path, uint64_t order, const InodeData& inode,
                       const Entry& old, Setting& setting) {
    plan_.changes_only_times = false;
    const size_t number = add_entry(path, inode, order);
    const uint32_t old_mode = is_at_target(old) ? old.mode : 0;
    if (old_mode != 0 && !(is_object(old_mode) && is_object(inode.mode))) {
      replaced_.insert(path);
    }
    if (S_ISDIR(old.mode) && old.presence == Presence::missing) {
      made_again_.insert(path);
    }
    if (old.content == entries()[number].content) {
      unchanged_.insert(path);
    }
    if (!is_object(inode.mode) && !S_ISDIR(inode.mode)) {
      if (old_mode != 0) {
        add_step(Move::remove, number, old);
      }
      return {};
    }
    setting.replaces |= old_mode != 0;
    if (S_ISDIR(inode.mode) && !setting.top) {
      // One that the volume has never had stays, and takes the new one's files.
      if (old_mode == 0 && TRY(target_.has_folder(path))) {
        add_step(Move::set_attributes, number, {});
        return {};
      }
      setting.top = number;
      setting.is_free = old_mode == 0;
    }
    plan_.copies.push_back({.entry = number,
                            .top = setting.top.value_or(number),
                            .old_mode = old_mode,
                            .replaces = setting.replaces,
                            .is_free = setting.is_free});
    return {};
  }

  Result<void> take_children(const std::string& path, uint64_t folder, const Setting& setting) {
    const scratch::ListingData listing = TRY(client_.list(folder, true));
    for (size_t i = 0; i < listing.entries.size(); ++i) {
      // Only a volume of format 4 can have such a name.
      if (!path.empty() || !listing.entries[i].name.starts_with(scratch::kReservedPrefix)) {
        TRY(take(joined(path, listing.entries[i].name), listing.entries[i], listing.inodes[i],
                 setting));
      }
    }
    return {};
  }

  [[nodiscard]] bool may_delete(const Entry& old) const {
    return !is_at_target(old) || unchanged_.contains(old.path) ||
           (old.presence == Presence::present && (drains_deletes_ || moved_.contains(old.inode)));
  }

  // Children come first, since a folder stays if one of them does.
  void dispose_of_old() {
    std::set<std::string_view> needed_folders;
    for (const auto& [path, old] : plan_.old | std::views::reverse) {
      const std::string_view replaced = highest_of(replaced_, path);
      const bool is_unmatched = unmatched_.contains(path) &&
                                (!being_replaced_.contains(path) || moved_.contains(old.inode));
      if (replaced.empty() && !is_unmatched) {
        continue;
      }
      const bool is_spare_folder = S_ISDIR(old.mode) && !replaced.empty();
      const bool stays = needed_folders.contains(path) || !(is_spare_folder || may_delete(old));
      if (stays) {
        needed_folders.insert(parent_of(path));
        staying_.insert(path);
      }
      if (stays && !replaced.empty()) {
        const uint64_t identity = plan_.old.find(replaced)->second.content.low;
        plan_.set_aside.push_back(
            {path, path_when_replaced(replaced, identity) + path.substr(replaced.size()),
             old.mode});
      }
      if (is_unmatched) {
        dispose_of(old, stays && replaced.empty(), !replaced.empty());
      }
    }
    std::ranges::reverse(plan_.set_aside);
  }

  void dispose_of(const Entry& old, bool stays, bool is_in_the_way) {
    if (stays && (old.presence == Presence::unrestored ||
                  (old.presence == Presence::leftover && !compares_all_))) {
      return;
    }
    plan_.changes_only_times &= old.presence != Presence::present;
    plan_.has_news = true;
    // A restore has not found it, and the volume that drained it may have the last copy.
    if (old.presence == Presence::missing && compares_all_ && !is_in_the_way &&
        highest_of(made_again_, old.path).empty()) {
      entries().push_back(old);
      return;
    }
    entries().emplace_back(old).presence = stays ? Presence::leftover : Presence::erased;
    if (!stays && is_at_target(old)) {
      add_step(Move::remove, entries().size() - 1, old);
      plan_.record.steps.back().is_in_the_way = is_in_the_way;
    }
  }

  // In a directory, twins are links of one file. A write to one that stays would change the other.
  void find_twins() {
    std::map<Id, const Entry*> by_content;
    for (const auto& [path, old] : plan_.old) {
      if (S_ISREG(old.mode) && is_at_target(old) &&
          !(target_.is_directory() && staying_.contains(path))) {
        by_content[old.content] = &old;
      }
    }
    for (Copy& copy : plan_.copies) {
      if (const auto twin = by_content.find(entries()[copy.entry].content);
          twin != by_content.end()) {
        copy.twin = twin->second;
      }
    }
  }

  // Files come in the order of their closes, and go in the other. So a marker never stands without
  // what it vouches for. Folders go, and get their times, last.
  void put_in_order() {
    const std::vector<Entry>& all = entries();
    std::ranges::sort(plan_.copies, {}, [&](const Copy& copy) {
      return std::tuple(all[copy.top].order, copy.top, copy.entry != copy.top,
                        all[copy.entry].order, copy.entry);
    });
    std::ranges::sort(plan_.record.steps, std::greater(), [&](const StepData& step) {
      const Entry& entry = all[step.entry];
      return std::tuple(step.move == Move::remove, S_ISDIR(step.old_mode) ? 0 : entry.order + 1,
                        std::string_view(entry.path));
    });
  }

  std::vector<Entry>& entries() { return plan_.record.entries; }

  scratch::BlockingVolume& client_;
  Target& target_;
  const scratch::VolumeData& volume_;
  scratch::RoundData round_;
  bool compares_all_;
  bool drains_deletes_;
  RoundPlan plan_;
  std::set<std::string> unmatched_;  // Mirrors with nothing at their paths in the volume.
  std::set<std::string, std::less<>> replaced_;  // Folders, and files that something else replaces.
  std::set<std::string> unchanged_;              // Within those, and placed again.
  std::set<std::string_view> staying_;           // Old paths that the volume no longer has.
  std::set<std::string> being_replaced_;         // Their files stay until the new ones are whole.
  std::set<std::string, std::less<>> made_again_;  // Where the target has lost a folder.
  std::set<uint64_t> moved_;
};

}  // namespace

Result<RoundPlan> make_plan(const Context& context, const scratch::VolumeData& volume,
                            const scratch::RoundData& round) {
  return Planner(context, volume, round).run();
}

}  // namespace stokefs::drain
