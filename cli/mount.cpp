#include "fs/mount/mount.h"
#include <csignal>
#include "cli/command.h"
#include "core/program.h"
#include "core/text.h"
#include "job/embedded.h"

namespace stokefs::cli {
namespace {

Option off_or_auto(const char* name, bool& is_on, const char* help) {
  return {name, "off|auto", help, [&is_on](const std::string& given) -> Result<void> {
            if (given != "off" && given != "auto") {
              return fail(Errc::invalid, "{} is neither off nor auto", quote(given));
            }
            is_on = given == "auto";
            return {};
          }};
}

class Mount final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("MOUNTPOINT", "", point_, "Made if it does not exist").required(),
            texts("--dataset", "NAME[@N]", options_.datasets,
                  "Show only this dataset, held at one version; may be repeated"),
            text("--scratch", "VOLUME", options_.volume,
                 "Show this scratch volume, writable, in place of datasets")
                .excluding("--dataset"),
            writable_option(options_.writable).excluding("--scratch"),
            flag("--local-locks", options_.has_local_locks,
                 "Open small files faster, for programs whose nodes share no lock and append to no "
                 "common file")
                .needing("--writable"),
            flag("--foreground", foreground_, "Stay in the foreground, and log to standard error"),
            size("--memory", options_.memory_bytes, kMinMountMemoryBytes,
                 "For all that the mount holds (default: an eighth of the cgroup's or the "
                 "machine's memory, up to 1 GiB)"),
            off_or_auto("--prefetch", options_.prefetch,
                        "Whether to fetch ahead of readers (default auto)"),
            off_or_auto("--peers", options_.has_peers,
                        "Whether to share what is read with the job's other mounts (default auto)"),
            text("--cache-dir", "DIR", cache_directory_,
                 "Keep what is read on this node's disk, across mounts")
                .needing("--cache-size")
                .excluding("--scratch"),
            size("--cache-size", cache_bytes_, kMinCacheBytes, "The most that the cache may take")
                .needing("--cache-dir"),
            transport_option(options_.transport),
            metrics_option(options_.metrics),
            seconds("--timeout", options_.timeout, "How long a request waits for a silent server"),
            flag("--allow-other", options_.allow_other, "Let other users in, as file modes allow"),
            Option{"--group", "GID", "Show every file with this group, and let the group read it",
                   std::bind_front(&Mount::take_group, this)}
                .excluding("--scratch"),
            text("--log", "FILE", log_,
                 "Where to log in the background (default mount.log in the embedded cluster's "
                 "directory)")};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.point = point_;
    if (cache_bytes_) {
      options_.cache = {absolute_path(cache_directory_), *cache_bytes_};
    }
    const ClusterFile cluster = TRY(choice.read());
    std::ignore = std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads must not end the mount.
    const auto mounted = foreground_ ? run_mount(cluster, options_, [] {}) : in_background(cluster);
    if (!mounted) {
      return mounted.error().within("cannot mount " + quote(point_));
    }
    return {};
  }

 private:
  Result<void> take_group(const std::string& given) {
    options_.group = parse_number<gid_t>(given);
    if (!options_.group || *options_.group == static_cast<gid_t>(-1)) {
      return fail(Errc::invalid, "{} is not the number of a group", quote(given));
    }
    return {};
  }

  Result<void> in_background(const ClusterFile& cluster) {
    options_.log = log_.empty() ? TRY(default_mount_log()) : absolute_path(log_);
    TRY(run_in_background(
        options_.log, [&](const Action& ready) { return run_mount(cluster, options_, ready); }));
    fmt::print("Mounted at {}; the log is {}\n", absolute_path(point_).native(),
               options_.log.native());
    return {};
  }

  std::string point_;
  std::string log_;
  std::string cache_directory_;
  std::optional<uint64_t> cache_bytes_;
  bool foreground_ = false;
  MountOptions options_;
};

}  // namespace

CommandEntry mount_command() {
  return {"mount", "Show the datasets, or a scratch volume, at a mount point",
          std::make_shared<Mount>()};
}

}  // namespace stokefs::cli
