#include "job/embedded.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "client/cluster.h"
#include "client/mount_table.h"
#include "core/ageing.h"
#include "core/dir_lock.h"
#include "core/log.h"
#include "core/polling.h"
#include "core/program.h"
#include "core/text.h"
#include "job/launch.h"
#include "meta/database/database.h"
#include "store/server/identity.h"

namespace stokefs {
namespace {

constexpr Duration kStartTime = 120s;  // A store counts its blobs first.
constexpr Duration kQuietTime = 3s;
constexpr Duration kStopTime = 10s;
constexpr Duration kProbePatience = 500ms;
constexpr const char* kMountLogName = "mount.log";
constexpr const char* kMountList = "mounts";  // "TAG PATH" for each, ended by a zero byte.

// Makes `up` and `down` take turns.
Result<Fd> take_turn(const Path& directory) {
  Fd fd = TRY(open_file(directory / "up.lock", O_RDWR | O_CREAT));
  TRY(checked(flock(fd.get(), LOCK_EX), "cannot lock", directory.native()));
  return fd;
}

class Daemon {
 public:
  Daemon(const Path& cluster_directory, const std::string& command)
      : command_(command),
        directory_(command == "meta" ? cluster_directory : cluster_directory / command),
        log_(cluster_directory / (command + ".log")) {}

  [[nodiscard]] const Path& directory() const { return directory_; }

  Result<void> start_unless_running(const Words& options) {
    if (directory_holder(directory_)) {
      return {};
    }
    std::error_code absent;
    const uint64_t size = std::filesystem::file_size(log_, absent);
    log_start_ = absent ? 0 : size;
    Words words{TRY(own_program()), command_, "--dir", directory_};
    std::ranges::copy(options, std::back_inserter(words));
    child_ = TRY(start_daemon(words, log_));
    return {};
  }

  // Fails, with what it printed, if the process that this started has ended.
  Result<void> check() {
    if (!child_ || !child_->status()) {
      return {};
    }
    child_.reset();
    std::vector<uint8_t> said(4 * kKiB);
    said.resize(TRY(read_at(TRY(open_file(log_, O_RDONLY)).get(), said, log_start_)));
    const std::string_view text = text_of(said);
    return fail(Errc::io, "stokefs {} did not start:\n{}", command_,
                text.substr(0, text.find_last_not_of('\n') + 1));
  }

  // Lets the process that this started run on, or else ends it.
  void finish_start(bool has_succeeded) {
    if (child_ && has_succeeded) {
      child_->detach();
    } else if (child_) {
      child_->ask_to_stop();
      child_->wait();
    }
  }

  // Gives whether it was running.
  [[nodiscard]] Result<bool> stop() const {
    const auto holder = directory_holder(directory_);
    if (!holder) {
      return false;
    }
    for (const int signal : {SIGTERM, SIGKILL}) {
      if (*holder > 0 && (kill(*holder, signal) == 0 || errno == ESRCH) &&
          poll_until([&] { return !directory_holder(directory_); }, kStopTime)) {
        return true;
      }
    }
    return fail(Errc::denied,
                "cannot stop stokefs {} (process {}).\nRun this as the user, and in the container, "
                "that started it.",
                command_, *holder);
  }

 private:
  std::string command_;
  Path directory_;
  Path log_;
  uint64_t log_start_ = 0;
  std::optional<ChildProcess> child_;
};

// Gives the connection once the metadata service answers.
Result<std::unique_ptr<Cluster>> reach_meta(const Path& directory) {
  return Cluster::connect(TRY(ClusterFile::read(directory / kClusterFileName)), kProbePatience);
}

Result<void> reach_store(Cluster& cluster, const Path& directory) {
  const Id store = TRY(StoreIdentity::parse(TRY(read_small_file(directory / kIdentityName)))).store;
  TRY(cluster.watcher().fetch(kProbePatience));
  if (std::ranges::none_of(cluster.catalog().stores,
                           [&](const auto& each) { return each.id == store && each.up; })) {
    return fail(Errc::unavailable, "the store has not joined");
  }
  // The catalog may still be speaking of a store that has just been killed.
  const auto probed = cluster.loop().await<bool>(
      [&](auto done) { cluster.stores().probe(store, Clock::now() + kProbePatience, done); });
  return !probed && probed.error().code == Errc::timed_out ? probed.error() : Result<void>();
}

Result<void> await(Daemon& daemon, const std::function<Result<void>()>& reach) {
  Result<void> alive;
  Result<void> reached;
  const auto is_settled = [&] {
    alive = daemon.check();
    reached = alive ? reach() : alive;
    return !alive || static_cast<bool>(reached);
  };
  if (!poll_until(is_settled, kQuietTime)) {
    log::info("still waiting: {}", split(reached.error().message, '\n').front());
    poll_until(is_settled, kStartTime);
  }
  return reached;
}

Result<void> check_places(const Path& directory, const std::optional<Path>& mount_point) {
  std::error_code unknown;
  if (std::filesystem::exists(directory / kIdentityName, unknown)) {
    return fail(Errc::conflict, "{} is a store's directory.\nChoose another --dir.",
                quote(directory.native()));
  }
  for (const char* own : {"store", kDatabaseName}) {
    if (mount_point && (resolve_mount_point(*mount_point) / "")
                           .native()
                           .starts_with((resolve_mount_point(directory / own) / "").native())) {
      return fail(Errc::conflict, "a mount at {} would hide the cluster's data.\nChoose another.",
                  quote(mount_point->native()));
    }
  }
  return {};
}

// Remembers a capacity that is given, and gives the store's options.
Result<Words> store_options(const Path& directory, const std::optional<uint64_t>& capacity) {
  const Path file = directory / "capacity";
  auto remembered = read_small_file(file);
  if (capacity && (!remembered || *remembered != std::to_string(*capacity))) {
    remembered = std::to_string(*capacity);
    TRY(write_file_durably(file, *remembered));
    if (directory_holder(directory / "store")) {
      log::warning("the store is running; its new capacity applies after stokefs down and up");
    }
  }
  exempt_from_ageing(file);
  Words words{"--cluster", directory / kClusterFileName};
  if (remembered) {
    words.insert(words.end(), {"--capacity", *remembered});
  }
  return words;
}

Result<void> start_daemons(const EmbeddedOptions& options, Daemon& meta, Daemon& store) {
  std::unique_ptr<Cluster> cluster;
  TRY(meta.start_unless_running({}));
  TRY(await(meta, [&]() -> Result<void> {
    cluster = TRY(reach_meta(meta.directory()));
    return {};
  }));
  TRY(store.start_unless_running(TRY(store_options(meta.directory(), options.capacity))));
  return await(store, [&] { return reach_store(*cluster, store.directory()); });
}

std::string record_of(const MountRecord& mount) {
  return fmt::format("{} {}", mount.cluster, mount.point.native());
}

std::set<std::string> recorded_mounts(const Path& directory) {
  const auto text = read_small_file(directory / kMountList);
  const auto records = text ? split(*text, '\0') : std::vector<std::string_view>();
  return {records.begin(), records.end()};
}

Result<void> mount_at(const Path& directory, const Path& point) {
  const std::string tag =
      cluster_tag(TRY(ClusterFile::read(directory / kClusterFileName)).credential.key);
  if (const auto there = find_mount(point); !there || there->cluster != tag || is_dead(*there)) {
    const auto ran = job::run_own_command({"mount", "--cluster", directory / kClusterFileName,
                                           "--log", directory / kMountLogName, point});
    if (!ran) {
      return ran.error().with_remedy(
          "To start the cluster alone, run stokefs up with no mount point.");
    }
  }
  std::set<std::string> records = recorded_mounts(directory);
  records.insert(record_of(TRY(find_mount(point))));
  std::string list;
  for (const std::string& record : records) {
    list += record + '\0';
  }
  return write_file_durably(directory / kMountList, list);
}

}  // namespace

Result<Path> default_mount_log() {
  const Path directory = TRY(default_embedded_directory());
  if (const auto made = make_private_directory(directory); !made) {
    return made.error().with_remedy("Name a place for the log with --log.");
  }
  return directory / kMountLogName;
}

Result<void> start_embedded(const EmbeddedOptions& options) {
  const Path directory = absolute_path(options.directory);
  TRY(check_places(directory, options.mount_point));
  TRY(make_private_directory(directory));
  const Fd turn = TRY(take_turn(directory));
  Daemon meta(directory, "meta");
  Daemon store(directory, "store");
  auto started = start_daemons(options, meta, store);
  if (started && options.mount_point) {
    started = mount_at(directory, resolve_mount_point(*options.mount_point));
  }
  store.finish_start(static_cast<bool>(started));
  meta.finish_start(static_cast<bool>(started));
  return started;
}

Result<bool> stop_embedded(const Path& directory) {
  std::error_code unknown;
  if (!std::filesystem::exists(directory / kDatabaseName, unknown) && !unknown) {
    return false;
  }
  const Fd turn = TRY(take_turn(directory));
  for (const std::string& record : recorded_mounts(directory)) {
    const auto mount = find_mount(record.substr(record.find(' ') + 1));
    if (mount && record_of(*mount) == record) {
      TRY(unmount(mount->point, false));
    }
  }
  std::filesystem::remove(directory / kMountList, unknown);
  const bool store_ran = TRY(Daemon(directory, "store").stop());
  return TRY(Daemon(directory, "meta").stop()) || store_ran;
}

}  // namespace stokefs
