#include "fs/drain/restore.h"

#include <unistd.h>

#include "core/text.h"
#include "fs/drain/folders.h"
#include "fs/s3/bucket.h"
#include "fs/source/path.h"
#include "fs/source/source.h"
#include "meta/segment.h"

namespace stokefs::drain {
namespace {

using namespace scratch;

constexpr size_t kRestoreCopiers = 16;

Result<std::unique_ptr<Source>> open_source(const VolumeData& volume, const std::string& path,
                                            Duration patience, const Halt& halt) {
  const std::string place = joined(volume.target, path);
  if (S3Address::is_one(place)) {
    return open_s3_source(place, volume.endpoint, patience, halt);
  }
  // The volume would have a folder where the target has a link, and a drain would drop the link.
  Path way = volume.target;
  for (const std::string_view name : split(path, '/')) {
    std::error_code is_no_link;
    const Path next = std::filesystem::read_symlink(way /= name, is_no_link);
    if (!is_no_link) {
      return fail(Errc::invalid,
                  "{} is a link to {}.\nGive --restore what it leads to, or no path.",
                  quote(way.native()), quote(next.native()));
    }
  }
  return open_local_source(place, false);
}

class Restorer {
 public:
  Restorer(Remote& remote, Source& source, Halt& halt, Progress& progress)
      : remote_(remote), source_(source), halt_(halt), progress_(progress) {}

  Result<Drained> run(const std::string& top) {
    TRY(list(top));
    if (TRY(put_back_folders())) {
      TRY(list(top));
    }
    part_files_from_folders();
    folders_[""] = kRoot;
    Crew crew(halt_, kRestoreCopiers);
    for (const auto& [path, found] : found_) {
      if (S_ISDIR(found.facts.mode)) {
        TRY(halt_.note(folder(path)));
      } else {
        const PlaceData place{.inode = TRY(halt_.note(folder(parent_of(path)))),
                              .name = std::string(name_of(path))};
        crew.submit([this, place, entry = found_.find(path)] {
          const Result<void> loaded = load(entry->first, place, entry->second);
          return loaded ? loaded : loaded.error().within(quote(entry->first));
        });
      }
    }
    TRY(crew.finish());
    TRY(put_mirrors(remote_, mirrors_));
    TRY(remote_.ask(kEndRestore, {}));
    return restored_;
  }

 private:
  static std::string parent_of(std::string_view path) {
    return std::string(path.substr(0, minus_or_zero(folder_of(path).size(), 1)));
  }

  static std::string path_when_replaced(std::string_view path) {
    return std::string(folder_of(path)) + name_when_replaced(name_of(path));
  }

  // Those that a drainer had put aside as it died. Says whether there were any.
  Result<bool> put_back_folders() {
    bool has_any = false;
    for (const auto& [path, found] : found_) {
      const std::string stem = path.substr(0, minus_or_zero(path.size(), kAsideSuffix.size()));
      if (path.ends_with(kAsideSuffix) && !found.facts.is(Facts::object) &&
          !found_.contains(stem)) {
        const Path target = remote_.volume().target;
        TRY(checked(rename((target / path).c_str(), (target / stem).c_str()),
                    "cannot put back " + quote(path)));
        has_any = true;
      }
    }
    return has_any;
  }

  // On S3 a name can be both, if deletions were not drained. The newer keeps it.
  void part_files_from_folders() {
    std::vector<std::pair<std::string, std::string>> moves;
    for (const auto& [path, found] : found_) {
      const auto first = found_.lower_bound(path + '/');
      const auto beyond = found_.lower_bound(path + '0');
      if (S_ISDIR(found.facts.mode) || first == beyond) {
        continue;
      }
      const std::string aside = path_when_replaced(path);
      if (std::any_of(first, beyond, [&, time = found.facts.mtime_s](const auto& each) {
            return each.second.facts.mtime_s > time;
          })) {
        moves.emplace_back(path, aside);
        continue;
      }
      for (auto inner = first; inner != beyond; ++inner) {
        moves.emplace_back(inner->first, aside + inner->first.substr(path.size()));
      }
    }
    for (const auto& [from, to] : moves) {
      if (auto moved = found_.extract(from)) {
        moved.key() = to;
        found_.insert(std::move(moved));
      }
    }
  }

  Result<void> list(const std::string& top) {
    found_.clear();
    total_bytes_ = 0;
    const auto add = [this](std::string path, Found found) -> Result<void> {
      if (found.facts.is(Facts::object) && S_ISREG(found.facts.mode) &&
          path.ends_with(kLinkSuffix) && found.facts.size <= kMaxLinkTargetBytes) {
        path.resize(path.size() - kLinkSuffix.size());
        found.facts.mode = S_IFLNK | ACCESSPERMS;
      }
      const std::scoped_lock lock(mutex_);
      total_bytes_ += S_ISREG(found.facts.mode) ? found.facts.size : 0;
      // A link and a file of one name, likewise.
      if (const auto rival = found_.find(path); rival != found_.end()) {
        if (rival->second.facts.mtime_s <= found.facts.mtime_s) {
          std::swap(rival->second, found);
        }
        path = path_when_replaced(path);
      }
      found_[path] = std::move(found);
      progress_.counting(found_.size());
      return {};
    };
    const Source::Sink sink{
        .add = [&](const Found& found) { return add(joined(top, found.path), found); },
        .add_lone_file = [&](const Found& found) { return add(top, found); },
        .skip_special = [](uint32_t, const std::string&) {}};
    Selection selection;
    if (top.empty()) {
      selection.excludes = {TRY(Glob::parse("/lost+found")),
                            TRY(Glob::parse(fmt::format("/{}*", kWorkshopPrefix)))};
    }
    Crew crew(halt_, kRestoreCopiers);
    crew.submit([&] { return source_.list(selection, crew, sink); });
    TRY(crew.finish());
    std::erase_if(found_, [&](const auto& each) {
      return selection.choose(each.first, S_ISDIR(each.second.facts.mode)) ==
             Selection::Choice::left;
    });
    return {};
  }

  static MakeRequestData making(const PlaceData& place, const Facts& facts) {
    const bool keeps_owner = geteuid() == 0;
    return {.parent = place.inode,
            .name = place.name,
            .mode = facts.mode,
            .uid = keeps_owner ? facts.uid : geteuid(),
            .gid = keeps_owner ? facts.gid : getegid()};
  }

  Result<std::optional<InodeData>> find(const PlaceData& place) {
    auto there = remote_.ask(kStat, place);
    if (!there) {
      return there.error().code == Errc::not_found ? Result(std::optional<InodeData>())
                                                   : there.error();
    }
    return {std::move(*there)};
  }

  Result<uint64_t> folder(const std::string& path) {
    if (const auto known = folders_.find(path); known != folders_.end()) {
      return known->second;
    }
    const PlaceData place{.inode = TRY(folder(parent_of(path))),
                          .name = std::string(name_of(path))};
    const auto found = found_.find(path);
    const Facts facts = found != found_.end()
                            ? found->second.facts
                            : Facts{.mode = S_IFDIR | 0755, .uid = geteuid(), .gid = getegid()};
    const auto there = TRY(find(place));
    if (!S_ISDIR(there ? there->mode : facts.mode)) {
      return fail(Errc::conflict, "{} is both a file and a folder", quote(path));
    }
    const InodeData inode = there ? *there : TRY(remote_.ask(kMake, making(place, facts)));
    note(path, inode);
    return folders_[path] = inode.number;
  }

  // A file gets its time last, which shows that it is whole.
  Result<void> load(const std::string& path, const PlaceData& place, const Found& found) {
    const Facts& facts = found.facts;
    const Time mtime(facts.mtime_s, facts.mtime_ns);
    const auto there = TRY(find(place));
    if (there && there->size == facts.size && !(there->mtime < mtime) && !(mtime < there->mtime)) {
      note(path, *there);
      return {};
    }
    TRY(there ? remote_.ask(kUnlink, place) : Nothing());
    MakeRequestData request = making(place, facts);
    if (S_ISLNK(facts.mode) && facts.is(Facts::object)) {
      const Buffer target(facts.size);
      TRY(reader_of(source_, found)(0, target.bytes()));
      request.target = text_of(target.bytes());
    } else if (S_ISLNK(facts.mode)) {
      request.target = found.extra;
    }
    const uint64_t inode =
        S_ISLNK(facts.mode) ? TRY(remote_.ask(kMake, request)).number : TRY(copy(request, found));
    note(path, TRY(remote_.ask(kSet, {.inode = inode, .sets_mtime = true, .mtime = mtime})));
    return {};
  }

  Result<uint64_t> copy(MakeRequestData request, const Found& found) {
    request.opens = true;
    const FileSystem::Opened file =
        TRY(remote_
                .begin<FileSystem::Opened>([request](FileSystem& files, auto done) {
                  files.create(request, {}, std::move(done));
                })
                .get());
    for (uint64_t offset = 0; offset < found.facts.size; offset += kMaxBlobBytes) {
      const Buffer piece(std::min<uint64_t>(kMaxBlobBytes, found.facts.size - offset));
      TRY(reader_of(source_, found)(offset, piece.bytes()));
      // Zeros become a hole, but for those that give the file its size.
      const bool is_hole = offset + piece.size() < found.facts.size &&
                           std::ranges::all_of(piece.bytes(), std::logical_not());
      if (!is_hole) {
        TRY(remote_
                .begin<void>([handle = file.handle, offset, piece](FileSystem& files, auto done) {
                  files.write(handle, {.offset = offset, .bytes = piece.bytes()}, std::move(done));
                })
                .get());
      }
      const std::scoped_lock lock(mutex_);
      progress_.advanced(restored_.bytes += piece.size(), total_bytes_);
    }
    TRY(remote_
            .begin<void>([handle = file.handle](FileSystem& files, auto done) {
              files.sync(handle, std::move(done));
              files.release(handle);
            })
            .get());
    return file.inode.number;
  }

  void note(const std::string& path, const InodeData& inode) {
    // In microseconds, as stamps are: so what was written last is deleted first. Where times have
    // only seconds, the smallest file of one is taken for its marker.
    constexpr uint64_t kLast = 999999;
    const uint64_t within =
        inode.mtime.ns() != 0 ? inode.mtime.ns() / 1000 : kLast - std::min(inode.size, kLast);
    const uint64_t order = (std::max<int64_t>(inode.mtime.s(), 0) * (kLast + 1)) + within;
    const std::scoped_lock lock(mutex_);
    mirrors_.push_back(mirror_of({path, inode, order}));
    restored_.files += S_ISDIR(inode.mode) ? 0 : 1;
  }

  Remote& remote_;
  Source& source_;
  Halt& halt_;
  std::map<std::string, Found> found_;  // By path in the volume.
  std::map<std::string, uint64_t> folders_;

  std::mutex mutex_;
  Progress& progress_;
  std::vector<MirrorData> mirrors_;
  Drained restored_;
  uint64_t total_bytes_ = 0;
};

}  // namespace

Result<void> check_restorable(const VolumeData& volume, const std::string& path,
                              Duration patience) {
  Halt halt;
  const auto source = TRY(open_source(volume, path, patience, halt));
  // The first thing found is enough.
  const auto stop = [](const Found&) { return Result<void>(Error{Errc::interrupted, {}}); };
  Crew crew(halt, 1);
  const Result<void> listed = source->list({}, crew, {.add = stop, .add_lone_file = stop});
  return listed || listed.error().code == Errc::interrupted ? Result<void>() : listed;
}

Result<Drained> restore(Remote& remote, const std::string& path, Duration patience, Halt& halt,
                        Progress& progress) {
  const auto source = TRY(open_source(remote.volume(), path, patience, halt));
  return Restorer(remote, *source, halt, progress).run(path);
}

}  // namespace stokefs::drain
