#include "tests/simulation/volume_client.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/swarm.h"

namespace stokefs::simulation {
namespace {

using scratch::FileSystem;

constexpr uint64_t kMountMemoryBytes = 64 * kMiB;

// There is no kernel to have cached any.
const auto drop_no_pages = [](auto... /*range*/) {};

}  // namespace

VolumeClient::File::File(VolumeClient& client, const FileSystem::Opened& opened, int flags)
    : client_(client),
      files_(client.files_),
      inode_(opened.inode.number),
      handle_(opened.handle),
      flags_(flags) {}

VolumeClient::File::~File() {
  if (!is_closed_) {
    on_abandon();
    std::ignore = close();
  }
}

Result<std::string> VolumeClient::File::read_all() {
  std::string content;
  const uint64_t length = any_size(32 * kKiB, 1 * kMiB);
  for (uint64_t offset = 0; content.size() == offset; offset += length) {
    const auto parts = TRY(client_.await<std::vector<Buffer>>(
        [&](auto done) { files_.read(handle_, offset, length, false, done); }));
    for (const Buffer& part : parts) {
      content += text_of(part.bytes());
    }
  }
  return content;
}

Result<void> VolumeClient::File::write(uint64_t offset, std::string_view bytes) {
  const uint64_t length = any_size(8 * kKiB, 1 * kMiB);
  for (uint64_t at = 0; at < bytes.size(); at += length) {
    const FileSystem::Write piece{.offset = offset + at,
                                  .bytes = bytes_of(bytes.substr(at, length)),
                                  .appends = (flags_ & O_APPEND) != 0};
    TRY(client_.await<void>([&](auto done) { files_.write(handle_, piece, done); }));
    if (one_in(20)) {
      sleep_for(any_time(1ms, 1s));
    }
  }
  return {};
}

Result<void> VolumeClient::File::truncate(uint64_t size) {
  TRY(client_.await<scratch::InodeData>(
      [&](auto done) { files_.set({.inode = inode_, .size = size}, handle_, done); }));
  return {};
}

Result<void> VolumeClient::File::punch(uint64_t offset, uint64_t length) {
  return client_.await<void>([&](auto done) {
    files_.punch(handle_, {.inode = inode_, .offset = offset, .length = length, .zeroes = true},
                 done);
  });
}

Result<void> VolumeClient::File::sync() {
  return client_.await<void>([&](auto done) { files_.sync(handle_, done); });
}

Result<void> VolumeClient::File::lock(bool is_flock) {
  const scratch::LockRequestData request{.inode = inode_,
                                         .kind = scratch::LockKind::exclusive,
                                         .is_flock = is_flock,
                                         .last = scratch::kMaxSize,
                                         .owner = handle_,
                                         .pid = static_cast<uint32_t>(getpid())};
  const auto rival = TRY(client_.await<FileSystem::Rival>(
      [&](auto done) { files_.lock(handle_, request, true, [] { return true; }, done); }));
  if (rival) {
    violation("a wait for a lock has ended without it");
  }
  return {};
}

Result<void> VolumeClient::File::close() {
  is_closed_ = true;
  auto flushed =
      client_.await<void>([&](auto done) { files_.flush(handle_, handle_, getpid(), done); });
  client_.cluster_->loop().post([&files = files_, handle = handle_] { files.release(handle); });
  return flushed;
}

VolumeClient::VolumeClient(const ClusterFile& cluster, const scratch::VolumeData& volume,
                           Id& session, Duration timeout)
    : cluster_(must(Cluster::open(cluster), "open the cluster")),
      link_(cluster_->clients(), volume, scratch::Role::mount, timeout, session),
      files_(link_, kMountMemoryBytes, drop_no_pages) {
  cluster_->watcher().watch();
  link_.hooks.on_new_session = [&session](const Id& id) { session = id; };
  link_.hooks.on_lapse = [this, fence = link_.hooks.on_lapse](bool has_ended) {
    count("lapses of a mount's lease");
    ++lapses_;
    fence(has_ended);
  };
  link_.hooks.on_rejoin = [this, lose = link_.hooks.on_rejoin](const std::set<uint64_t>& lost) {
    if (!lost.empty()) {
      count("losses of locks");
      ++lapses_;
    }
    return lose(lost);
  };
  if (this_process().host->has_peers) {
    peers_ = std::make_unique<peer::Peers>(
        *cluster_, peer::Options{cluster.credential, timeout, any_size(1 * kMiB, 16 * kMiB),
                                 std::bind_front(&FileSystem::lend_memory, &files_)});
    link_.source = std::bind_front(&peer::Peers::read, peers_.get());
  }
  link_.join([](const auto&) {});
  files_.start_compacting();
  thread_ = start_thread(this_process(),
                         [this] { cluster_->loop().run_until([this] { return is_unmounting_; }); });
}

Result<uint64_t> VolumeClient::look_up(const scratch::PlaceData& place) {
  const auto inode = await<scratch::InodeData>([&](auto done) {
    if (const auto known = link_.known(place)) {
      done(*known);
    } else {
      link_.call(scratch::kStat, place, files_.as_shown(done));
    }
  });
  return TRY(Result(inode)).number;
}

Result<scratch::PlaceData> VolumeClient::place_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) {
    return scratch::PlaceData{.inode = scratch::kRoot, .name = path};
  }
  const uint64_t folder = TRY(look_up(TRY(place_of(path.substr(0, slash)))));
  return scratch::PlaceData{.inode = folder, .name = path.substr(slash + 1)};
}

Result<std::unique_ptr<VolumeClient::File>> VolumeClient::open(const std::string& path, int flags) {
  const scratch::PlaceData place = TRY(place_of(path));
  const Result<uint64_t> inode = look_up(place);
  if (!inode && (inode.error().code != Errc::not_found || (flags & O_CREAT) == 0)) {
    return inode.error();
  }
  if (inode && (flags & O_EXCL) != 0) {
    return fail(Errc::exists, "it exists");
  }
  const FileSystem::Opener opener{.flags = flags, .thread = getpid()};
  const bool truncates = (flags & O_TRUNC) != 0;
  const auto opened = TRY(await<FileSystem::Opened>([&](auto done) {
    if (inode) {
      files_.open({.inode = *inode, .truncates = truncates}, opener, done);
      return;
    }
    files_.create({.parent = place.inode,
                   .name = place.name,
                   .mode = S_IFREG | S_IRUSR | S_IWUSR,
                   .opens = true,
                   .may_exist = (flags & O_EXCL) == 0,
                   .truncates = truncates},
                  opener, done);
  }));
  return std::make_unique<File>(*this, opened, flags);
}

Result<Content> VolumeClient::read(const std::string& path) {
  auto file = open(path, O_RDONLY);
  // The kernel looks the name up again if its file has gone since the lookup.
  if (!file && file.error().code == Errc::stale) {
    file = open(path, O_RDONLY);
  }
  if (!file && file.error().code == Errc::not_found) {
    return Content();
  }
  return Content(TRY(TRY(std::move(file))->read_all()));
}

Result<void> VolumeClient::make_folder(const std::string& path) {
  const scratch::PlaceData place = TRY(place_of(path));
  TRY(ask(scratch::kMake, {.parent = place.inode, .name = place.name, .mode = S_IFDIR | S_IRWXU}));
  return {};
}

Result<void> VolumeClient::rename(const std::string& from, const std::string& to) {
  const scratch::PlaceData old_place = TRY(place_of(from));
  const scratch::PlaceData new_place = TRY(place_of(to));
  const uint64_t inode = TRY(look_up(old_place));
  TRY(await<void>([&](auto done) { files_.after_writes(inode, [done] { done({}); }); }));
  TRY(ask(scratch::kRename, {.parent = old_place.inode,
                             .name = old_place.name,
                             .new_parent = new_place.inode,
                             .new_name = new_place.name}));
  return {};
}

Result<void> VolumeClient::unlink(const std::string& path) {
  TRY(ask(scratch::kUnlink, TRY(place_of(path))));
  return {};
}

Result<std::vector<std::string>> VolumeClient::list(const std::string& folder) {
  std::vector<std::string> paths;
  scratch::ListRequestData request{.inode = TRY(look_up(TRY(place_of(folder))))};
  while (true) {
    const scratch::ListingData page = TRY(ask(scratch::kList, request));
    for (const scratch::EntryData& entry : page.entries) {
      paths.push_back(folder + "/" + entry.name);
      request.after = entry.offset;
    }
    if (page.next.empty() || page.entries.empty()) {
      return paths;
    }
  }
}

void VolumeClient::unmount() {
  if (peers_) {
    count_sharing(peers_->counts(), "a volume");
  }
  cluster_->loop().post([this] { is_unmounting_ = true; });
  join_thread(thread_);
  cluster_->loop().run_until([this] { return files_.is_idle(); });
  link_.leave();
}

}  // namespace stokefs::simulation
