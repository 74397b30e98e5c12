#include "fs/drain/plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include "fs/source/path.h"

namespace stokefs::drain {
namespace {

using namespace scratch;

bool comes_first(const Item& left, const Item& right) {
  return std::tie(left.order, left.path) < std::tie(right.order, right.path);
}

class Planner {
 public:
  Planner(Remote& remote, const RoundData& round) : remote_(remote), round_(round) {}

  Result<Plan> run() {
    std::map<std::string, std::pair<EntryData, InodeData>> changes;
    TextData after;
    do {
      ListingData page = TRY(remote_.ask(kListChanges, after));
      for (size_t i = 0; i < std::min(page.entries.size(), page.inodes.size()); ++i) {
        changes[page.entries[i].name] = {page.entries[i], std::move(page.inodes[i])};
      }
      after.text = page.next;
    } while (!after.text.empty());
    for (const auto& [path, change] : changes) {
      TRY(is_covered(path) ? Result<void>() : take_change(path, change.first, change.second));
    }
    for (const std::string& path : unmatched_) {
      const bool goes =
          remote_.volume().drains_deletes || moved_.contains(plan_.mirrors.at(path).inode);
      (goes ? plan_.removed : plan_.forgotten).insert(path);
    }
    std::ranges::sort(plan_.steps, comes_first, &Step::item);
    for (const std::string& folder : replaced_folders_) {
      // '0' follows '/'.
      for (const auto& [path, mirror] : std::ranges::subrange(
               plan_.mirrors.lower_bound(folder + '/'), plan_.mirrors.lower_bound(folder + '0'))) {
        if (!S_ISDIR(mirror.mode) && (plan_.removed.contains(path) || outdated_.contains(path))) {
          plan_.in_the_way[folder].push_back(path);
        }
      }
    }
    return std::move(plan_);
  }

 private:
  // Where in the volume an entry was met.
  struct Setting {
    Step* tree = nullptr;        // The renamed folder that it appears with.
    uint64_t members_up_to = 0;  // By when their names came to be.
    bool has_moved = false;
  };

  [[nodiscard]] bool is_covered(std::string_view path) const {
    for (size_t slash = path.find('/'); slash != std::string_view::npos;
         slash = path.find('/', slash + 1)) {
      if (covered_.contains(path.substr(0, slash))) {
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] const MirrorData* current_mirror(const Item& item) const {
    const auto found = plan_.mirrors.find(item.path);
    return found != plan_.mirrors.end() && is_current(found->second, item.inode) ? &found->second
                                                                                 : nullptr;
  }

  // Unless the target has this very folder, all that lies beneath the path is compared.
  Result<void> take_change(const std::string& path, const EntryData& entry,
                           const InodeData& inode) {
    for (MirrorRequestData request{.path = path};;) {
      const std::vector<MirrorData> page = TRY(remote_.ask(kGetMirrors, request)).mirrors;
      if (S_ISDIR(inode.mode) && !page.empty() && page.front().path == path &&
          is_current(page.front(), inode)) {
        update(page.front(), {path, inode, page.front().order});
        return {};
      }
      for (const MirrorData& mirror : page) {
        plan_.mirrors[mirror.path] = mirror;
        unmatched_.insert(request.after = mirror.path);
      }
      if (page.size() < kMirrorsPerMessage) {
        break;
      }
    }
    covered_.insert(path);
    return take(path, entry, inode, {});
  }

  void update(const MirrorData& mirror, const Item& item) {
    if (mirror.attributes != attributes_hash(item.inode)) {
      plan_.steps.push_back({.kind = Step::Kind::set_attributes, .item = item});
    }
  }

  Result<void> take(const std::string& path, const EntryData& entry, const InodeData& inode,
                    Setting setting) {
    const bool is_folder = S_ISDIR(inode.mode);
    if (!is_folder && !S_ISREG(inode.mode) && !S_ISLNK(inode.mode)) {
      return {};
    }
    unmatched_.erase(path);
    if (inode.version == 0) {
      return {};  // It has never been closed, and the target keeps what it has.
    }
    setting.has_moved |= entry.is_renamed && entry.named > round_.drained;
    if (setting.has_moved) {
      moved_.insert(inode.number);
    }
    if (setting.tree != nullptr && entry.offset > setting.members_up_to) {
      setting.tree = nullptr;
    }
    Step step{.item = {path, inode, is_folder ? entry.named : std::max(inode.closed, entry.named)}};
    if (const auto old = plan_.mirrors.find(path);
        old != plan_.mirrors.end() && !is_current(old->second, inode)) {
      outdated_.insert(path);
      if (is_folder && old->second.inode != inode.number) {
        replaced_folders_.push_back(path);
      }
    }
    if (setting.tree != nullptr) {
      setting.tree->members.push_back(step.item);
      return is_folder ? take_children(step.item, setting) : Result<void>();
    }
    const MirrorData* mirror = current_mirror(step.item);
    if (mirror == nullptr && is_folder && entry.is_renamed) {
      step.kind = Step::Kind::place_tree;
      setting.tree = &step;
      setting.members_up_to =
          TRY(has_been_rewritten(inode.number, entry.named)) ? UINT64_MAX : entry.named;
    }
    TRY(is_folder ? take_children(step.item, setting) : Result<void>());
    if (mirror != nullptr) {
      update(*mirror, step.item);
    } else {
      std::ranges::sort(step.members, comes_first);
      plan_.steps.push_back(std::move(step));
    }
    return {};
  }

  // A file that a folder had as it was renamed, and that has changed since, may speak of any that
  // came later. Those must then appear with it.
  Result<bool> has_been_rewritten(uint64_t folder, uint64_t renamed) {
    const ListingData listing = TRY(remote_.list(folder, true));
    for (size_t i = 0; i < listing.entries.size(); ++i) {
      const EntryData& entry = listing.entries[i];
      const InodeData& inode = listing.inodes[i];
      if (entry.offset <= renamed &&
          (std::max(entry.named, inode.closed) > renamed ||
           (S_ISDIR(inode.mode) && TRY(has_been_rewritten(inode.number, renamed))))) {
        return true;
      }
    }
    return false;
  }

  Result<void> take_children(const Item& folder, const Setting& setting) {
    const ListingData listing = TRY(remote_.list(folder.inode.number, true));
    for (size_t i = 0; i < listing.entries.size(); ++i) {
      TRY(take(joined(folder.path, listing.entries[i].name), listing.entries[i], listing.inodes[i],
               setting));
    }
    return {};
  }

  Remote& remote_;
  RoundData round_;
  Plan plan_;
  std::set<std::string, std::less<>> covered_;
  std::set<std::string> unmatched_;  // Mirrors with nothing at their paths in the volume.
  std::set<std::string> outdated_;   // And those with something else there.
  std::vector<std::string> replaced_folders_;
  std::set<uint64_t> moved_;
};

}  // namespace

Result<Plan> make_plan(Remote& remote, const RoundData& round) {
  return Planner(remote, round).run();
}

}  // namespace stokefs::drain
