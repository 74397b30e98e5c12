#include "meta/volume/mirrors.h"

#include <sys/stat.h>

#include "core/text.h"
#include "meta/volume/directory_tree.h"

namespace stokefs::scratch {
namespace {

Result<MirrorData> decode_mirror(const Transaction& txn, std::string path,
                                 const std::string& value) {
  MirrorData mirror = TRY(decode<MirrorData>(value));
  mirror.path = std::move(path);
  // In format 4 a file had version 0 while it was in doubt.
  if (mirror.content.empty() && (mirror.version != 0 || S_ISDIR(mirror.mode))) {
    mirror.content = content_of(
        txn.volume.id, {.number = mirror.inode, .mode = mirror.mode, .version = mirror.version});
  }
  return mirror;
}

Result<void> note_path(Transaction& txn, std::string_view path) {
  const DirectoryTree tree(txn);
  uint64_t parent = 0;
  uint64_t inode = kRoot;
  std::string_view name;
  for (const std::string_view each : split(path, '/')) {
    const auto entry = TRY(tree.find(inode, each));
    if (!entry) {
      return {};  // It has been renamed or removed, which is a change already.
    }
    parent = std::exchange(inode, entry->inode);
    name = each;
  }
  if (parent == 0) {
    return Changes(txn).note_folder(kRoot, true);
  }
  const InodeData record = TRY(txn.inode(inode));
  return Changes(txn).note_name(parent, name, &record);
}

}  // namespace

Result<MirrorData> find_mirror(const Transaction& txn, const std::string& path) {
  const auto value = TRY(txn.get(txn.key(Part::mirror, path)));
  return value ? decode_mirror(txn, path, *value) : MirrorData();
}

Result<MirrorsData> list_mirrors(const Transaction& txn, const MirrorRequestData& request) {
  const std::string folder = request.path.empty() ? "" : request.path + "/";
  const bool only_folders = request.reach == Reach::folders;
  const std::string prefix = txn.key(only_folders ? Part::mirrored_folder : Part::mirror, folder);
  std::string after = request.after.substr(std::min(request.after.size(), folder.size()));
  MirrorsData found;
  if (only_folders && request.path.empty() && after.empty()) {
    found.mirrors.push_back(TRY(find_mirror(txn, "")));
  }
  const auto take = [&](const Transaction::Record& record) -> Result<void> {
    after = record.rest;
    const size_t slash = after.find('/');
    if (request.reach == Reach::children && slash != std::string::npos) {
      // Beyond all that the child has: no name is so long.
      after = after.substr(0, slash + 1).append(kMaxEntryNameBytes + 1, '\xFF');
    } else if (only_folders) {
      if (MirrorData mirror = TRY(find_mirror(txn, folder + after)); S_ISDIR(mirror.mode)) {
        found.mirrors.push_back(std::move(mirror));
      }
    } else {
      found.mirrors.push_back(TRY(decode_mirror(txn, folder + after, record.value)));
    }
    return {};
  };
  for (bool has_all = false; !has_all && found.mirrors.size() < kMirrorsPerMessage;) {
    const size_t most =
        request.reach == Reach::children ? 1 : kMirrorsPerMessage - found.mirrors.size();
    has_all = TRY(txn.each(prefix, take, most, after));
  }
  return found;
}

void put_mirrors(Transaction& txn, const MirrorsData& request) {
  for (MirrorData mirror : request.mirrors) {
    const std::string path = std::exchange(mirror.path, {});
    const bool is_erased = mirror.presence == Presence::erased;
    if (is_erased) {
      txn.erase(txn.key(Part::mirror, path));
    } else {
      txn.put(txn.key(Part::mirror, path), encode(mirror));
    }
    // A file that takes a folder's place leaves the key, which only leads to its mirror.
    if (S_ISDIR(mirror.mode) && is_erased) {
      txn.erase(txn.key(Part::mirrored_folder, path));
    } else if (S_ISDIR(mirror.mode)) {
      txn.put(txn.key(Part::mirrored_folder, path), "");
    }
  }
}

Result<void> note_missing(Transaction& txn, const PathsData& request) {
  for (const std::string& path : request.paths) {
    MirrorData mirror = TRY(find_mirror(txn, path));
    if (mirror.mode != 0 && !path.empty()) {
      mirror.presence = Presence::missing;
      put_mirrors(txn, {.mirrors = {std::move(mirror)}});
    }
    TRY(note_path(txn, path));
  }
  return {};
}

}  // namespace stokefs::scratch
