#include "meta/volume/directory_tree.h"

#include <sys/stat.h>

#include "core/acl.h"
#include "core/text.h"
#include "core/xattrs.h"
#include "meta/volume/content.h"
#include "meta/volume/folder_heights.h"
#include "meta/volume/stand_ins.h"

namespace stokefs::scratch {
namespace {

constexpr uint32_t kMaxLinks = 65000;
constexpr size_t kMaxFolderDepth = 1000;
constexpr size_t kMaxLinkTargetBytes = 4095;
constexpr size_t kExtentsPerReclaim = 4096;

// Opening a path takes several calls. A file that is replaced between them must still be there.
// A removed file that may become a stand-in waits as long for its name to be used again.
constexpr Duration kReplacedFilesLinger = 1s;

Result<void> check_name(std::string_view name) {
  if (name.size() > kMaxEntryNameBytes) {
    return fail(Errc::name_too_long, "a name has at most {} bytes", kMaxEntryNameBytes);
  }
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    return fail(Errc::invalid, "{} is not a name", quote(name));
  }
  return {};
}

Error taken(std::string_view name) {
  return fail(Errc::exists, "{} exists", quote(name));
}

Error no_xattr() {
  return fail(Errc::no_attribute, "there is no such attribute");
}

}  // namespace

void DirectoryTree::make_root(uint32_t uid, uint32_t gid) {
  InodeData root{.number = kRoot, .mode = S_IFDIR | 0755, .uid = uid, .gid = gid, .links = 2};
  root.atime = root.mtime = root.ctime = txn_.now;
  root.parent = kRoot;
  txn_.save(root);
}

Result<std::optional<EntryData>> DirectoryTree::find(uint64_t parent, std::string_view name) const {
  TRY(check_name(name));
  return txn_.find<EntryData>(txn_.key(Part::entry, parent, name));
}

Result<EntryData> DirectoryTree::entry(uint64_t parent, std::string_view name) const {
  const auto found = TRY(find(parent, name));
  return found ? Result(*found) : fail(Errc::not_found, "there is no {}", quote(name));
}

Result<InodeData> DirectoryTree::directory(uint64_t number) const {
  auto found = txn_.inode(number);
  if (!found && found.error().code == Errc::stale) {
    return fail(Errc::not_found, "the directory has been removed");
  }
  return found && !S_ISDIR(found->mode) ? fail(Errc::not_directory, "it is not a directory")
                                        : found;
}

Result<InodeData> DirectoryTree::stat(const PlaceData& place) const {
  return txn_.inode(place.name.empty() ? place.inode : TRY(entry(place.inode, place.name)).inode);
}

Result<ListingData> DirectoryTree::list(const ListRequestData& request, size_t most) const {
  ListingData listing{.parent = TRY(directory(request.inode)).parent, .clock = txn_.volume.clock};
  const auto add = [&](Transaction::Record& record) -> Result<void> {
    listing.entries.push_back(TRY(entry(request.inode, record.value)));
    listing.entries.back().name = std::move(record.value);
    if (request.with_inodes) {
      listing.inodes.push_back(TRY(txn_.inode(listing.entries.back().inode)));
    }
    return {};
  };
  if (!TRY(txn_.each(txn_.key(Part::listed, request.inode), add, most,
                     Transaction::rest_of(request.after)))) {
    listing.next = "more";
  }
  return listing;
}

Result<std::optional<std::string>> DirectoryTree::path_of(uint64_t directory) const {
  std::string backwards;
  while (directory != kRoot) {
    const auto name = TRY(txn_.next(txn_.key(Part::name, directory)));
    if (!name) {
      return {std::nullopt};
    }
    backwards.append(backwards.empty() ? "" : "/");
    backwards.append(name->rest.rbegin(), name->rest.rend() - sizeof(uint64_t));
    directory = number_in(name->rest);
  }
  return {std::string(backwards.rbegin(), backwards.rend())};
}

Result<void> DirectoryTree::count_entry(uint64_t parent, const EntryData& entry, int step) {
  InodeData folder = TRY(directory(parent));
  folder.entries += step;
  folder.links += S_ISDIR(entry.type) ? step : 0;
  folder.mtime = folder.ctime = txn_.now;
  txn_.activity.folder = parent;
  txn_.save(folder);
  return S_ISDIR(entry.type) ? FolderHeights(txn_).count(parent, entry.inode, step)
                             : Result<void>();
}

Result<size_t> DirectoryTree::depth_of(uint64_t folder) const {
  size_t depth = 0;
  for (; folder != kRoot; ++depth) {
    folder = TRY(directory(folder)).parent;
  }
  return depth;
}

// A drain's cost grows with the square of the depth. A target may have deeper folders all the same,
// and those can still be moved to where they are no deeper.
Result<void> DirectoryTree::check_depth(uint64_t parent, const InodeData& folder) const {
  const size_t depth = TRY(depth_of(parent));
  if (txn_.volume.is_restoring ||
      depth + TRY(FolderHeights(txn_).of(folder.number)) < kMaxFolderDepth ||
      (folder.parent != 0 && depth <= TRY(depth_of(folder.parent)))) {
    return {};
  }
  return fail(Errc::name_too_long, "folders can be nested at most {} deep", kMaxFolderDepth);
}

// A name that stands for another inode keeps its offset, so that a listing shows it once.
Result<void> DirectoryTree::attach(uint64_t parent, const std::string& name, InodeData& inode,
                                   EntryData entry) {
  if (parent == kRoot && changes_.are_kept() && name.starts_with(kReservedPrefix)) {
    return fail(Errc::invalid, "{} is kept for the record at the target", quote(name));
  }
  if (S_ISDIR(inode.mode) && inode.parent != parent) {
    TRY(check_depth(parent, inode));
  }
  const bool was_absent = entry.offset == 0;
  entry.inode = inode.number;
  entry.type = inode.mode & S_IFMT;
  entry.offset = was_absent ? txn_.stamp : entry.offset;
  entry.named = txn_.stamp;
  txn_.put(txn_.key(Part::entry, parent, name), encode(entry));
  txn_.put(txn_.key(Part::listed, parent, entry.offset), name);
  txn_.put(txn_.key(Part::name, inode.number, parent, name), "");
  inode.parent = S_ISDIR(inode.mode) ? parent : 0;
  inode.ctime = txn_.now;
  txn_.save(inode);
  TRY(count_entry(parent, entry, 1));
  return changes_.note_name(parent, name, &inode, was_absent);
}

Result<void> DirectoryTree::detach(uint64_t parent, const std::string& name,
                                   const EntryData& entry) {
  txn_.erase(txn_.key(Part::entry, parent, name));
  txn_.erase(txn_.key(Part::listed, parent, entry.offset));
  txn_.erase(txn_.key(Part::name, entry.inode, parent, name));
  return count_entry(parent, entry, -1);
}

Result<void> DirectoryTree::inherit_acl(uint64_t folder, uint32_t masked_bits, InodeData& inode) {
  const auto stored = TRY(txn_.get(txn_.key(Part::xattr, folder, std::string(kDefaultAcl))));
  const std::optional<Acl> acl = Acl::parse(stored.value_or(""));
  if (!acl) {
    return {};
  }
  const uint32_t wanted = inode.mode | (masked_bits & ACCESSPERMS);
  inode.mode = wanted & acl->applied_to(wanted);
  const auto add = [&](const std::string& name, const std::string& value) {
    txn_.put(txn_.key(Part::xattr, inode.number, name), value);
    inode.xattr_bytes += static_cast<uint32_t>(name.size() + 1 + value.size());
  };
  if (!acl->is_plain()) {
    add(kAccessAcl, acl->with_mode(inode.mode).value());
  }
  if (S_ISDIR(inode.mode)) {
    add(kDefaultAcl, acl->value());
  }
  return {};
}

Result<InodeData> DirectoryTree::make(const MakeRequestData& request) {
  const InodeData folder = TRY(directory(request.parent));
  if (!request.is_unnamed && TRY(find(request.parent, request.name))) {
    return taken(request.name);
  }
  if (request.is_unnamed && !(request.opens && S_ISREG(request.mode))) {
    return fail(Errc::invalid, "only an open file can do without a name");
  }
  if (request.target.size() > kMaxLinkTargetBytes) {
    return fail(Errc::name_too_long, "a link's target has at most {} bytes", kMaxLinkTargetBytes);
  }
  const bool is_directory = S_ISDIR(request.mode);
  const bool inherits = (folder.mode & S_ISGID) != 0;
  InodeData inode{.number = txn_.stamp,
                  .mode = request.mode | (inherits && is_directory ? S_ISGID : 0),
                  .uid = request.uid,
                  .gid = inherits ? folder.gid : request.gid,
                  .links = is_directory ? 2U : 1U,
                  .device = request.device,
                  .size = request.target.size(),
                  .atime = txn_.now,
                  .mtime = txn_.now,
                  .version = txn_.stamp,
                  .closed = txn_.stamp,
                  .target = request.target,
                  .writer = txn_.session.low,
                  .awaits_name = request.is_unnamed};
  if (folder.xattr_bytes > 0 && !S_ISLNK(inode.mode)) {
    TRY(inherit_acl(folder.number, request.masked_bits, inode));
  }
  ++txn_.volume.inodes;
  if (request.opens) {
    TRY(changes_.begin_writing(inode, Changes::Writing::creates));
    txn_.activity.file = inode.number;
    txn_.activity.writes = true;
  }
  txn_.activity.new_folder = is_directory ? inode.number : 0;
  if (request.is_unnamed) {
    inode.links = 0;
    orphan(inode.number, 0s, "");
    txn_.save(inode);
  } else {
    TRY(attach(request.parent, request.name, inode, {}));
  }
  return inode;
}

Result<InodeData> DirectoryTree::link(const LinkRequestData& request) {
  InodeData inode = TRY(txn_.inode(request.inode));
  if (TRY(find(request.parent, request.name))) {
    return taken(request.name);
  }
  if (std::exchange(inode.awaits_name, false)) {
    txn_.erase(txn_.key(Part::orphan, inode.number));
    txn_.named_orphans.push_back(inode.number);
  } else if (inode.links == 0 || S_ISDIR(inode.mode)) {
    return fail(inode.links == 0 ? Errc::not_found : Errc::invalid, "it cannot be linked to");
  }
  if (++inode.links > kMaxLinks) {
    return fail(Errc::too_many_links, "a file has at most {} names", kMaxLinks);
  }
  TRY(attach(request.parent, request.name, inode, {}));
  return inode;
}

Result<void> DirectoryTree::check_replaceable(const EntryData& victim, bool by_directory) const {
  if (S_ISDIR(victim.type) != by_directory) {
    return by_directory ? fail(Errc::not_directory, "it is not a directory")
                        : fail(Errc::is_directory, "it is a directory");
  }
  if (by_directory && TRY(directory(victim.inode)).entries > 0) {
    return fail(Errc::not_empty, "the directory is not empty");
  }
  return {};
}

void DirectoryTree::orphan(uint64_t number, Duration lingering, std::string last_place) {
  txn_.put(txn_.key(Part::orphan, number), std::move(last_place));
  txn_.orphans.emplace_back(number, lingering);
}

Result<void> DirectoryTree::drop_link(uint64_t parent, const std::string& name,
                                      const EntryData& entry, Duration lingering) {
  txn_.activity.destroys = true;
  InodeData inode = TRY(txn_.inode(entry.inode));
  const bool is_orphan = !S_ISDIR(entry.type) && --inode.links == 0;
  const bool may_stand_in = TRY(changes_.note_departure(parent, name, entry.inode, is_orphan));
  if (S_ISDIR(entry.type)) {
    txn_.note({.number = entry.inode, .mode = S_IFDIR});
    erase_inode(entry.inode);
    return txn_.erase_xattrs(inode);
  }
  if (is_orphan) {
    orphan(inode.number, may_stand_in ? kReplacedFilesLinger : lingering,
           may_stand_in ? Transaction::rest_of(parent) + name : "");
  }
  inode.ctime = txn_.now;
  txn_.save(inode);
  return {};
}

Result<void> DirectoryTree::remove(const PlaceData& place, bool is_directory) {
  const EntryData victim = TRY(entry(place.inode, place.name));
  TRY(check_replaceable(victim, is_directory));
  TRY(detach(place.inode, place.name, victim));
  TRY(drop_link(place.inode, place.name, victim, 0s));
  txn_.activity.removes = true;
  return changes_.note_name(place.inode, place.name, nullptr);
}

// Each kernel checks this too, but against what it last saw.
Result<void> DirectoryTree::check_is_outside(uint64_t place, const EntryData& moved) const {
  for (; S_ISDIR(moved.type) && place != kRoot; place = TRY(directory(place)).parent) {
    if (place == moved.inode) {
      return fail(Errc::invalid, "a directory cannot be moved into itself");
    }
  }
  return {};
}

Result<void> DirectoryTree::rename(const RenameRequestData& request) {
  const EntryData moved = TRY(entry(request.parent, request.name));
  const bool exchanges = request.replacing == Replacing::exchange;
  const auto other = exchanges ? TRY(entry(request.new_parent, request.new_name))
                               : TRY(find(request.new_parent, request.new_name));
  if (other && request.replacing == Replacing::refused) {
    return taken(request.new_name);
  }
  if (other && other->inode == moved.inode) {
    return {};
  }
  TRY(check_is_outside(request.new_parent, moved));
  if (other) {
    TRY(exchanges ? check_is_outside(request.parent, *other)
                  : check_replaceable(*other, S_ISDIR(moved.type)));
    TRY(detach(request.new_parent, request.new_name, *other));
  }
  TRY(detach(request.parent, request.name, moved));
  TRY(changes_.note_departure(request.parent, request.name, moved.inode, false));
  if (other && exchanges) {
    TRY(changes_.note_departure(request.new_parent, request.new_name, other->inode, false));
    InodeData inode = TRY(txn_.inode(other->inode));
    TRY(attach(request.parent, request.name, inode, {.offset = moved.offset, .is_renamed = true}));
  } else {
    if (other) {
      TRY(drop_link(request.new_parent, request.new_name, *other, kReplacedFilesLinger));
    }
    TRY(changes_.note_name(request.parent, request.name, nullptr));
  }
  InodeData inode = TRY(txn_.inode(moved.inode));
  return attach(request.new_parent, request.new_name, inode,
                {.offset = other ? other->offset : 0, .is_renamed = true});
}

Result<void> DirectoryTree::set(InodeData& inode, const SetRequestData& request) {
  inode.mode = (inode.mode & S_IFMT) | (request.mode.value_or(inode.mode) & ALLPERMS);
  inode.uid = request.uid.value_or(inode.uid);
  inode.gid = request.gid.value_or(inode.gid);
  inode.atime = request.sets_atime ? request.atime : inode.atime;
  inode.mtime = request.sets_mtime ? request.mtime : inode.mtime;
  inode.ctime = txn_.now;
  txn_.save(inode);
  return changes_.note_attributes(inode);
}

Result<InodeData> DirectoryTree::restore(const MirrorData& mirror) {
  InodeData inode = TRY(txn_.inode(mirror.inode));
  if (!txn_.volume.is_restoring || (S_ISREG(inode.mode) && mirror.size < inode.size) ||
      mirror.size > kMaxSize) {
    return fail(Errc::invalid, "it cannot be restored so");
  }
  TRY(txn_.erase_xattrs(inode));
  inode.xattr_bytes = 0;
  txn_.save(inode);
  for (const XattrData& each : mirror.xattrs) {
    TRY(set_xattr({.inode = inode.number, .name = each.name, .value = each.value}, false));
  }
  inode = TRY(txn_.inode(mirror.inode));
  inode.mode = (inode.mode & S_IFMT) | (mirror.mode & ALLPERMS);
  inode.uid = mirror.uid;
  inode.gid = mirror.gid;
  inode.size = S_ISREG(inode.mode) ? mirror.size : inode.size;
  inode.atime = mirror.atime;
  inode.mtime = mirror.mtime;
  inode.ctime = mirror.ctime;
  inode.origin = mirror.content;
  inode.origin_version = inode.version;
  txn_.save(inode);
  return inode;
}

Result<TextData> DirectoryTree::xattr(const PlaceData& place) const {
  TextData found;
  if (place.name.empty()) {
    TRY(txn_.each(txn_.key(Part::xattr, place.inode),
                  [&](const Transaction::Record& record) -> Result<void> {
                    found.text.append(record.rest).push_back('\0');
                    return {};
                  }));
    return found;
  }
  const auto value = TRY(txn_.get(txn_.key(Part::xattr, place.inode, place.name)));
  if (!value) {
    return no_xattr();
  }
  // The stored one does not follow chmod.
  const auto acl = place.name == kAccessAcl ? Acl::parse(*value) : std::nullopt;
  return TextData{.text = acl ? acl->with_mode(TRY(txn_.inode(place.inode)).mode).value() : *value};
}

Result<void> DirectoryTree::set_xattr(const XattrRequestData& request, bool removes) {
  InodeData inode = TRY(txn_.inode(request.inode));
  const std::string key = txn_.key(Part::xattr, request.inode, request.name);
  const auto before = TRY(txn_.get(key));
  if (is_acl_name(request.name) && !removes) {
    const std::optional<Acl> acl = Acl::parse(request.value);
    if (!acl) {
      return fail(Errc::invalid, "it is not an ACL");
    }
    if (request.name == kAccessAcl) {
      inode.mode = acl->applied_to(inode.mode);
      removes = acl->is_plain();
    }
  }
  if (!is_acl_name(request.name) &&
      (before ? request.must_not_exist : request.must_exist || removes)) {
    return before ? taken(request.name) : no_xattr();
  }
  const uint64_t name_bytes = request.name.size() + 1;
  const uint64_t bytes =
      minus_or_zero(inode.xattr_bytes, before ? name_bytes + before->size() : 0) +
      (removes ? 0 : name_bytes + request.value.size());
  if (bytes > kMaxXattrBytes) {
    return fail(Errc::no_space, "a file's extended attributes have at most {}",
                format_size(kMaxXattrBytes));
  }
  removes ? txn_.erase(key) : txn_.put(key, request.value);
  inode.xattr_bytes = static_cast<uint32_t>(bytes);
  inode.ctime = txn_.now;
  txn_.save(inode);
  return changes_.note_attributes(inode);
}

void DirectoryTree::erase_inode(uint64_t number) {
  txn_.erase(txn_.key(Part::inode, number));
  txn_.volume.inodes = minus_or_zero(txn_.volume.inodes, 1);
}

Result<bool> DirectoryTree::reclaim(uint64_t number) {
  InodeData inode = TRY(txn_.inode(number));
  const std::string place = TRY(txn_.get(txn_.key(Part::orphan, number))).value_or("");
  const bool is_kept = !place.empty() && TRY(StandIns(txn_).keep_if_needed(inode, place));
  if (!is_kept) {
    if (!place.empty()) {
      TRY(changes_.forget_if_unseen(place));
    }
    if (!TRY(Content(txn_, inode).erase(0, kMaxSize, kExtentsPerReclaim))) {
      txn_.save(inode);
      return false;
    }
    if (TRY(changes_.unclosed(number))) {
      TRY(changes_.forget_writing(inode));
    }
    TRY(txn_.erase_xattrs(inode));
  }
  txn_.erase(txn_.key(Part::orphan, number));
  erase_inode(number);
  return true;
}

}  // namespace stokefs::scratch
