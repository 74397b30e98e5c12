#include "meta/volume/round.h"

#include <algorithm>

#include "meta/volume/content.h"
#include "meta/volume/directory_tree.h"
#include "meta/volume/mirrors.h"
#include "meta/volume/stand_ins.h"

namespace stokefs::scratch {
namespace {

// Where folders are deep, a page ends early.
constexpr size_t kLevelsPerPage = 4096;
constexpr size_t kPathBytesPerPage = kMiB;

}  // namespace

DrainRound::DrainRound(const Database& database, const VolumeData& volume,
                       const std::map<uint64_t, UnclosedData>& unclosed)
    : frozen_(database.frozen()), view_(*frozen_, volume) {
  for (const auto& [inode, file] : unclosed) {
    if (is_closing(file)) {
      awaited_.insert(inode);
    }
  }
}

Result<void> DrainRound::hear_of(uint64_t inode, const Transaction& now) {
  if (!awaits(inode)) {
    return {};
  }
  const auto file = TRY(now.find<UnclosedData>(now.key(Part::unclosed, inode)));
  const auto record = TRY(now.find<InodeData>(now.key(Part::inode, inode)));
  const bool is_unchanged = !record || record->version <= stamp();
  if (!file && is_unchanged) {
    closed_late_.insert(inode);
  }
  if (!file || !is_closing(*file) || !is_unchanged) {
    awaited_.erase(inode);
  }
  return {};
}

Result<void> DrainRound::hear_of_all(const Transaction& now) {
  for (const uint64_t inode : std::set(awaited_)) {
    TRY(hear_of(inode, now));
  }
  return {};
}

Result<uint64_t> DrainRound::go_back_to_close(InodeData& inode) {
  const auto file = TRY(Changes(view_).unclosed(inode.number));
  if (!file) {
    return 0;
  }
  if (closed_late_.contains(inode.number)) {
    inode.closed = last_flush(*file);
    return 0;
  }
  scratch::go_back_to_close(inode, *file);
  return inode.version;
}

Result<void> DrainRound::show_as_closed(uint64_t parent, EntryData& entry, InodeData& inode) {
  TRY(go_back_to_close(inode));
  if (inode.number == 0 || inode.version != 0) {
    return {};
  }
  const auto change = TRY(view_.find<ChangeData>(view_.key(Part::change, parent, entry.name)));
  if (!change || !change->is_superseded) {
    return {};  // The target has the name's last file.
  }
  inode = TRY(StandIns(view_).of(*change));
  TRY(go_back_to_close(inode));
  if (inode.version == 0) {
    inode = {};
  }
  entry = {.name = entry.name, .inode = inode.number};
  return {};
}

Result<ListingData> DrainRound::changes(const std::string& after, const Transaction& now) {
  ListingData listing;
  const DirectoryTree tree(view_);
  size_t levels = 0;
  size_t path_bytes = 0;
  bool is_cut = false;
  const auto add = [&](std::string path, EntryData entry, uint64_t parent) -> Result<void> {
    path_bytes += path.size();
    InodeData inode = entry.inode == 0 ? InodeData() : TRY(view_.inode(entry.inode));
    entry.name = path.substr(path.rfind('/') + 1);
    TRY(show_as_closed(parent, entry, inode));
    listing.mirrors.push_back(TRY(find_mirror(now, path)));
    entry.name = std::move(path);
    listing.entries.push_back(std::move(entry));
    listing.inodes.push_back(std::move(inode));
    return {};
  };
  TRY(add("", {.inode = kRoot}, kRoot));
  std::map<uint64_t, std::optional<std::string>> folders{{kRoot, ""}};
  const auto take = [&](const Transaction::Record& record) -> Result<void> {
    is_cut = levels >= kLevelsPerPage || path_bytes >= kPathBytesPerPage;
    if (is_cut) {
      return {};
    }
    listing.next = record.rest;
    const uint64_t parent = number_in(record.rest);
    const auto [known, is_new] = folders.try_emplace(parent);
    std::optional<std::string>& folder = known->second;
    if (is_new) {
      folder = TRY(tree.path_of(parent));
    }
    if (!folder) {
      return {};  // The folder's own name has a change.
    }
    if (is_new) {
      levels += std::ranges::count(*folder, '/');
      const uint64_t above = TRY(view_.inode(parent)).parent;
      const auto own = TRY(tree.find(above, folder->substr(folder->rfind('/') + 1)));
      TRY(add(*folder, own.value_or(EntryData()), above));
    }
    const std::string name = record.rest.substr(sizeof(parent));
    if (name.empty()) {
      return {};
    }
    return add(folder->empty() ? name : *folder + "/" + name,
               TRY(tree.find(parent, name)).value_or(EntryData()), parent);
  };
  if (TRY(view_.each(view_.key(Part::change), take, kChangesPerPage, after)) && !is_cut) {
    listing.next.clear();
  }
  return listing;
}

Result<ListingData> DrainRound::list(const ListRequestData& request) {
  ListingData listing = TRY(DirectoryTree(view_).list(request));
  for (size_t i = 0; i < listing.inodes.size(); ++i) {
    TRY(show_as_closed(request.inode, listing.entries[i], listing.inodes[i]));
  }
  return listing;
}

Result<MapData> DrainRound::map(const MapRequestData& request) {
  const auto stand_in = TRY(StandIns(view_).find_kept(request.inode));
  InodeData inode = stand_in ? *stand_in : TRY(view_.inode(request.inode));
  const uint64_t kept = stand_in ? inode.version : TRY(go_back_to_close(inode));
  return Content(view_, inode, kept).map(request.offset, request.offset + request.length);
}

Result<MirrorData> DrainRound::xattrs(uint64_t inode) const {
  MirrorData found;
  TRY(view_.each(view_.key(Part::xattr, inode),
                 [&](const Transaction::Record& record) -> Result<void> {
                   found.xattrs.push_back({.name = record.rest, .value = record.value});
                   return {};
                 }));
  return found;
}

Result<std::string> DrainRound::finish(Transaction& txn, const std::string& after) const {
  txn.volume.drained = stamp();
  txn.changes_volume = true;
  return Changes(txn).forget_page(
      view_, after, [this](const ChangeData& change) { return change.last <= stamp(); });
}

}  // namespace stokefs::scratch
