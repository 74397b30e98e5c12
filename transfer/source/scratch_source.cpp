#include "client/volume/blocking_volume.h"
#include "core/hash.h"
#include "core/text.h"
#include "core/xattrs.h"
#include "meta/protocol/segment.h"
#include "transfer/source/holes.h"
#include "transfer/source/path.h"
#include "transfer/source/source.h"

namespace stokefs {
namespace {

using scratch::InodeData;

// A file's `family` is its version, and its `serial` its inode.
class ScratchSource final : public Source {
 public:
  ScratchSource(std::unique_ptr<scratch::BlockingVolume> client, std::string path, InodeData top)
      : client_(std::move(client)), path_(std::move(path)), top_(std::move(top)) {}

  [[nodiscard]] std::string identity() const override { return url_of(path_); }

  [[nodiscard]] std::string shown(std::string_view path) const override {
    return quote(url_of(S_ISDIR(top_.mode) ? joined(path_, path) : path_));
  }

  [[nodiscard]] bool may_have(std::string_view path) override {
    Result<InodeData> found = top_;
    for (const std::string_view name : split(path, '/')) {
      if (found && S_ISDIR(found->mode)) {
        found = client_->ask(scratch::kStat, {.inode = found->number, .name = std::string(name)});
      }
    }
    return found || found.error().code != Errc::not_found;
  }

  Result<void> list(const Selection& selection, TaskGroup& tasks, const Sink& sink) override {
    return S_ISDIR(top_.mode)
               ? enter(selection, tasks, sink, "", top_)
               : sink.add_lone_file(TRY(found_of(std::string(name_of(path_)), top_)));
  }

  Result<void> read(std::span<const Read> reads) override {
    std::vector<Future<scratch::Fetched>> fetches;
    for (const auto& [file, offset, into] : reads) {
      fetches.push_back(
          client_->fetch({.inode = file->facts.serial, .offset = offset, .length = into.size()}));
    }
    for (size_t i = 0; i < reads.size(); ++i) {
      const auto& [file, offset, into] = reads[i];
      const auto fetched = fetches[i].get();
      if (!fetched && fetched.error().code != Errc::stale) {
        return fetched.error().within("cannot read " + shown(file->path));
      }
      if (!fetched || fetched->version != file->facts.family ||
          fetched->bytes.size() != into.size()) {
        return changed_error(shown(file->path));
      }
      copy_bytes(fetched->bytes.bytes(), into);
    }
    return {};
  }

 private:
  [[nodiscard]] std::string url_of(std::string_view path) const {
    return joined(std::string(kScratchScheme) + client_->volume().name, path);
  }

  [[nodiscard]] Result<std::string> xattrs_of(const InodeData& inode) const {
    Xattrs xattrs;
    const std::string names =
        inode.xattr_bytes == 0
            ? ""
            : TRY(client_->ask(scratch::kGetXattr, {.inode = inode.number})).text;
    for (const std::string_view name : split(names, '\0')) {
      const scratch::PlaceData place{.inode = inode.number, .name = std::string(name)};
      xattrs[place.name] = TRY(client_->ask(scratch::kGetXattr, place)).text;
    }
    return pack_xattrs(xattrs);
  }

  // If the file changes meanwhile, it fails the stage, as reading it would.
  [[nodiscard]] Result<std::string> holes_of(std::string_view path, const InodeData& inode) const {
    std::string holes;
    if (!S_ISREG(inode.mode) || inode.size > kMaxFileBytes ||
        inode.used_bytes + kMaxBlobBytes > inode.size) {
      return holes;
    }
    for (uint64_t chunk = 0; chunk * kMaxBlobBytes < inode.size;) {
      const scratch::MapData map = TRY(client_->ask(
          scratch::kMap,
          {.inode = inode.number, .offset = chunk * kMaxBlobBytes, .length = kMaxBlobBytes}));
      if (map.version != inode.version) {
        return changed_error(shown(path));
      }
      const uint64_t next_with_data =
          map.end < inode.size ? map.end / kMaxBlobBytes : divide_up(inode.size, kMaxBlobBytes);
      const uint64_t next = chunk + 1;
      for (; map.extents.empty() && chunk < next_with_data; ++chunk) {
        add_hole(holes, chunk);
      }
      chunk = std::max(chunk, next);
    }
    return holes;
  }

  [[nodiscard]] Result<Found> found_of(const std::string& path, const InodeData& inode) const {
    Hasher stamp;
    stamp.add(client_->volume().id)
        .add(inode.number)
        .add(inode.version)
        .add(inode.mtime.s())
        .add(inode.mtime.ns());
    return Found{
        .path = path,
        .facts = {.size = inode.size,
                  .stamp = stamp.result().low,
                  .mtime_s = inode.mtime.s(),
                  .mtime_ns = inode.mtime.ns(),
                  .mode = inode.mode,
                  .uid = inode.uid,
                  .gid = inode.gid,
                  .flags = inode.links > 1 && !S_ISDIR(inode.mode) ? uint32_t{Facts::linked} : 0U,
                  .family = inode.version,
                  .serial = inode.number},
        .extra = inode.target,
        .xattrs = TRY(xattrs_of(inode)),
        .holes = TRY(holes_of(path, inode))};
  }

  Result<void> enter(const Selection& selection, TaskGroup& tasks, const Sink& sink,
                     const std::string& path, const InodeData& folder) {
    TRY(sink.add(TRY(found_of(path, folder))));
    if (selection.choose(path, true) != Selection::Choice::left) {
      tasks.submit([&, path, number = folder.number] {
        return read_folder(selection, tasks, sink, path, number);
      });
    }
    return {};
  }

  Result<void> read_folder(const Selection& selection, TaskGroup& tasks, const Sink& sink,
                           const std::string& folder, uint64_t number) {
    const auto listing = TRY(within("cannot list " + shown(folder), client_->list(number, false)));
    for (size_t i = 0; i < listing.entries.size(); ++i) {
      const std::string path = joined(folder, listing.entries[i].name);
      const InodeData& inode = listing.inodes[i];
      if (S_ISREG(inode.mode) && !selection.may_need(path, inode.mode)) {
        continue;
      }
      if (S_ISDIR(inode.mode)) {
        TRY(enter(selection, tasks, sink, path, inode));
      } else if (S_ISREG(inode.mode) || S_ISLNK(inode.mode)) {
        TRY(sink.add(TRY(found_of(path, inode))));
      } else if (selection.choose(path, false) == Selection::Choice::taken) {
        sink.skip_special(inode.mode, shown(path));
      }
    }
    return {};
  }

  std::unique_ptr<scratch::BlockingVolume> client_;
  std::string path_;
  InodeData top_;
};

Result<std::unique_ptr<Source>> open_in_volume(std::string_view rest, const ClusterFile& cluster,
                                               Duration patience, const CancelToken& cancel_token) {
  const std::string_view name = rest.substr(0, rest.find('/'));
  const auto path = clean_path(rest.substr(name.size()));
  if (!path) {
    return fail(Errc::invalid, "its path {}", path.error().message);
  }
  auto client = TRY(scratch::BlockingVolume::open(
      {.cluster = cluster, .volume = std::string(name), .timeout = patience}, cancel_token));
  InodeData top = TRY(client->ask(scratch::kStat, {.inode = scratch::kRoot}));
  for (const std::string_view each : split(*path, '/')) {
    top = TRY(client->ask(scratch::kStat, {.inode = top.number, .name = std::string(each)}));
    if (!S_ISDIR(top.mode) && !S_ISREG(top.mode)) {
      return fail(Errc::invalid, "{} is not a folder or a file", quote(each));
    }
  }
  return {std::make_unique<ScratchSource>(std::move(client), *path, std::move(top))};
}

}  // namespace

Result<std::unique_ptr<Source>> open_scratch_source(const std::string& address,
                                                    const ClusterFile& cluster, Duration patience,
                                                    const CancelToken& cancel_token) {
  return within("cannot read " + quote(address),
                open_in_volume(std::string_view(address).substr(kScratchScheme.size()), cluster,
                               patience, cancel_token));
}

}  // namespace stokefs
