#include "meta/scratch/round.h"

#include "meta/scratch/content.h"
#include "meta/scratch/tree.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kChangesPerPage = 512;

}  // namespace

Result<DrainRound> DrainRound::begin(const Database& database, const VolumeData& volume) {
  DrainRound round(database.frozen(), volume);
  TRY(round.view_.each(round.view_.key(Part::unclosed),
                       [&](const Draft::Record& record) -> Result<void> {
                         if (is_closing(TRY(decode<UnclosedData>(record.value)))) {
                           round.awaited_.insert(number_in(record.rest));
                         }
                         return {};
                       }));
  return round;
}

Result<void> DrainRound::hear_of(uint64_t inode, const Draft& now) {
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

Result<void> DrainRound::hear_of_all(const Draft& now) {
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
  inode.size = file->size;
  inode.mtime = file->mtime;
  return inode.version = file->version;
}

Result<ListingData> DrainRound::changes(const std::string& after) {
  ListingData listing;
  const Tree tree(view_);
  std::map<uint64_t, std::optional<std::string>> folders;
  const auto add = [&](const Draft::Record& record) -> Result<void> {
    listing.next = record.rest;
    const uint64_t parent = number_in(record.rest);
    if (!folders.contains(parent)) {
      folders[parent] = TRY(tree.path_of(parent));
    }
    const std::optional<std::string>& folder = folders[parent];
    if (!folder) {
      return {};  // The folder's own name has a change.
    }
    const std::string name = record.rest.substr(sizeof(parent));
    EntryData entry = TRY(tree.find(parent, name))
                          .value_or(EntryData{.named = TRY(decode<ChangeData>(record.value)).last});
    InodeData inode = entry.inode == 0 ? InodeData() : TRY(view_.inode(entry.inode));
    TRY(go_back_to_close(inode));
    entry.name = folder->empty() ? name : *folder + "/" + name;
    listing.entries.push_back(std::move(entry));
    listing.inodes.push_back(std::move(inode));
    return {};
  };
  if (TRY(view_.each(view_.key(Part::change), add, kChangesPerPage, after))) {
    listing.next.clear();
  }
  return listing;
}

Result<ListingData> DrainRound::list(const ListRequestData& request) {
  ListingData listing = TRY(Tree(view_).list(request));
  for (InodeData& inode : listing.inodes) {
    TRY(go_back_to_close(inode));
  }
  return listing;
}

Result<MapData> DrainRound::map(const MapRequestData& request) {
  InodeData inode = TRY(view_.inode(request.inode));
  const uint64_t kept = TRY(go_back_to_close(inode));
  return Content(view_, inode, kept).map(request.offset, request.offset + request.length);
}

Result<std::string> DrainRound::finish(Draft& draft, const std::string& after) const {
  std::string next;
  const std::string prefix = draft.key(Part::change);
  const auto forget = [&](const Draft::Record& record) -> Result<void> {
    next = record.rest;
    const auto change = TRY(draft.find<ChangeData>(prefix + record.rest));
    if (change && change->last <= stamp()) {
      Changes(draft).forget(prefix + record.rest, *change);
    }
    return {};
  };
  draft.volume.drained = stamp();
  draft.changes_volume = true;
  return TRY(view_.each(prefix, forget, kChangesPerPage, after)) ? "" : next;
}

Result<MirrorsData> get_mirrors(const Draft& draft, const MirrorRequestData& request) {
  MirrorsData found;
  const auto add = [&](std::string path, const std::string& value) -> Result<void> {
    found.mirrors.push_back(TRY(decode<MirrorData>(value)));
    found.mirrors.back().path = std::move(path);
    return {};
  };
  const std::string key = draft.key(Part::mirror, request.path);
  if (const auto own = TRY(draft.get(key)); own && request.after.empty()) {
    TRY(add(request.path, *own));
  }
  const std::string folder = request.path + "/";
  TRY(draft.each(
      key + "/", [&](const Draft::Record& each) { return add(folder + each.rest, each.value); },
      kMirrorsPerMessage - found.mirrors.size(),
      request.after.substr(std::min(request.after.size(), folder.size()))));
  return found;
}

void put_mirrors(Draft& draft, const MirrorsData& request) {
  for (MirrorData mirror : request.mirrors) {
    const std::string key = draft.key(Part::mirror, std::exchange(mirror.path, {}));
    mirror.inode == 0 ? draft.erase(key) : draft.put(key, encode(mirror));
  }
}

}  // namespace stokefs::scratch
