#include "meta/volume/mirrors.h"

#include <sys/stat.h>

#include "core/text.h"
#include "meta/volume/tree.h"

namespace stokefs::scratch {
namespace {

Result<MirrorData> decode_mirror(const Draft& draft, std::string path, const std::string& value) {
  MirrorData mirror = TRY(decode<MirrorData>(value));
  mirror.path = std::move(path);
  // In format 4 a file had version 0 while it was in doubt.
  if (mirror.content.empty() && (mirror.version != 0 || S_ISDIR(mirror.mode))) {
    mirror.content = content_of(
        draft.volume.id, {.number = mirror.inode, .mode = mirror.mode, .version = mirror.version});
  }
  return mirror;
}

Result<void> note_path(Draft& draft, std::string_view path) {
  const Tree tree(draft);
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
    return Changes(draft).note_folder(kRoot, true);
  }
  const InodeData record = TRY(draft.inode(inode));
  return Changes(draft).note_name(parent, name, &record);
}

}  // namespace

Result<MirrorData> find_mirror(const Draft& draft, const std::string& path) {
  const auto value = TRY(draft.get(draft.key(Part::mirror, path)));
  return value ? decode_mirror(draft, path, *value) : MirrorData();
}

Result<MirrorsData> list_mirrors(const Draft& draft, const MirrorRequestData& request) {
  const std::string folder = request.path.empty() ? "" : request.path + "/";
  const bool only_folders = request.reach == Reach::folders;
  const std::string prefix = draft.key(only_folders ? Part::mirrored_folder : Part::mirror, folder);
  std::string after = request.after.substr(std::min(request.after.size(), folder.size()));
  MirrorsData found;
  if (only_folders && request.path.empty() && after.empty()) {
    found.mirrors.push_back(TRY(find_mirror(draft, "")));
  }
  while (found.mirrors.size() < kMirrorsPerMessage) {
    const auto record = TRY(draft.next(prefix, after));
    if (!record) {
      break;
    }
    after = record->rest;
    const size_t slash = after.find('/');
    if (request.reach == Reach::children && slash != std::string::npos) {
      // Beyond all that the child has: no name is so long.
      after = after.substr(0, slash + 1).append(kMaxEntryNameBytes + 1, '\xFF');
    } else if (only_folders) {
      if (MirrorData mirror = TRY(find_mirror(draft, folder + after)); S_ISDIR(mirror.mode)) {
        found.mirrors.push_back(std::move(mirror));
      }
    } else {
      found.mirrors.push_back(TRY(decode_mirror(draft, folder + after, record->value)));
    }
  }
  return found;
}

void put_mirrors(Draft& draft, const MirrorsData& request) {
  for (MirrorData mirror : request.mirrors) {
    const std::string path = std::exchange(mirror.path, {});
    const bool is_erased = mirror.presence == Presence::erased;
    if (is_erased) {
      draft.erase(draft.key(Part::mirror, path));
    } else {
      draft.put(draft.key(Part::mirror, path), encode(mirror));
    }
    // A file that takes a folder's place leaves the key, which only leads to its mirror.
    if (S_ISDIR(mirror.mode) && is_erased) {
      draft.erase(draft.key(Part::mirrored_folder, path));
    } else if (S_ISDIR(mirror.mode)) {
      draft.put(draft.key(Part::mirrored_folder, path), "");
    }
  }
}

Result<void> note_missing(Draft& draft, const PathsData& request) {
  for (const std::string& path : request.paths) {
    MirrorData mirror = TRY(find_mirror(draft, path));
    if (mirror.mode != 0 && !path.empty()) {
      mirror.presence = Presence::missing;
      put_mirrors(draft, {.mirrors = {std::move(mirror)}});
    }
    TRY(note_path(draft, path));
  }
  return {};
}

}  // namespace stokefs::scratch
