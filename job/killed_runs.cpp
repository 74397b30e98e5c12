#include "job/killed_runs.h"

#include <fcntl.h>

#include <algorithm>

#include "client/cluster.h"
#include "core/dir_lock.h"
#include "core/text.h"
#include "job/bare_point.h"
#include "job/own_cluster.h"
#include "job/place.h"
#include "job/stable_point.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::job {
namespace {

constexpr Duration kTimeToStop = 30s;
constexpr Duration kTimeToDeliver = 24h;
constexpr const char* kDeliveryName = "delivery";  // Locked by the run that drains it.

bool has(const Path& directory, const char* name) {
  std::error_code unknown;
  return exists(directory / name, unknown);
}

// The daemons of a run that is killed take a moment to stop.
bool is_left(const Path& directory) {
  // The store's directory is made once the metadata service holds its own.
  return has(directory, "store") &&
         !directory_holder(has(directory, kOwnerName) ? directory / kOwnerName : directory);
}

void warn_of(const Path& directory) {
  fmt::print(stderr,
             "warning: an earlier run has left a volume that may not be drained. The next run with "
             "its target drains it. {}\n",
             way_to_drain_from(directory));
}

Result<scratch::VolumesData> volumes_once_unmounted(const OwnCluster& left, Relay& relay) {
  const auto cluster = TRY(Cluster::open(left.file()));
  scratch::VolumesData listed;
  TRY(relay.wait_until(
      [&]() -> Result<bool> {
        listed = TRY(cluster->meta().ask(scratch::kListVolumes, {}, kTimeToStop));
        return std::ranges::all_of(listed.states,
                                   [](const auto& each) { return each.mounts.empty(); });
      },
      kTimeToStop, "an earlier run's mounts to end"));
  return listed;
}

Result<void> deliver(const Path& directory, const std::string& target, Duration timeout,
                     Relay& relay) {
  const auto left = TRY(OwnCluster::resume(directory, relay));
  const Fd nowhere = TRY(open_file("/dev/null", O_WRONLY));
  bool has_others = false;
  const scratch::VolumesData listed = TRY(volumes_once_unmounted(*left, relay));
  for (const scratch::VolumeData& volume : listed.volumes) {
    if (volume.target != target) {
      has_others |= !volume.target.empty();
      continue;
    }
    fmt::print(stderr, "draining the volume {}, which an earlier run has left\n", volume.name);
    const Words words = TRY(own_command({"drain", "--cluster", left->file().path, "--timeout",
                                         fmt::format("{}", timeout / 1.0s), volume.name}));
    if (TRY(relay.run_helper({.words = words, .output = nowhere.get()})) != 0) {
      return fail(
          Errc::io,
          "an earlier run has left the volume {0} undrained, so the command has not been run.\n"
          "To get at it, run: stokefs up --dir {1}, and give commands --cluster {2}\n"
          "To give it up, remove {1}",
          volume.name, quote(directory.native()), quote((directory / kClusterFileName).native()));
    }
  }
  left->keep_data(has_others);
  if (has_others) {
    warn_of(directory);
  }
  return {};
}

// Of several tasks that find it, one drains and the others wait.
Result<void> take_turn_to_deliver(const Path& directory, const std::string& target,
                                  Duration timeout, Relay& relay) {
  Fd lock;
  TRY(relay.wait_until(
      [&]() -> Result<bool> {
        if (auto taken =
                has(directory, kPreciousName) ? lock_directory(directory / kDeliveryName) : Fd()) {
          lock = std::move(*taken);
          return true;
        }
        return false;
      },
      kTimeToDeliver, "another task to drain an earlier run's volume"));
  if (!has(directory, kPreciousName)) {
    return {};
  }
  const auto has_stopped = [&]() -> Result<bool> {
    return !directory_holder(directory) && !directory_holder(directory / "store");
  };
  const Result<void> stopped =
      relay.wait_until(has_stopped, kTimeToStop, "an earlier run's cluster to stop");
  if (!stopped) {
    return stopped.error().with_remedy("Run: stokefs down --dir " + quote(directory.native()));
  }
  return deliver(directory, target, timeout, relay);
}

}  // namespace

Result<void> settle_killed_runs(const std::string& target, Duration timeout, const Path& own,
                                Relay& relay) {
  const Path runs = TRY(runs_directory());
  const Words names = TRY(list_directory(runs));
  for (const std::string& name : names) {
    const Path directory = runs / name;
    if (!name.starts_with(kStablePointPrefix)) {
      BarePoint::clear_away(directory);
    }
    if (!name.starts_with(kTemporaryPrefix) || name == own.filename() || !is_left(directory)) {
      continue;
    }
    if (!has(directory, kPreciousName)) {
      if (std::error_code problem; !directory_holder(directory)) {
        remove_all(directory, problem);
      }
    } else if (const std::string known = volume_left_in(directory).target;
               target.empty() || (!known.empty() && known != target)) {
      warn_of(directory);
    } else {
      TRY(take_turn_to_deliver(directory, target, timeout, relay));
    }
  }
  return {};
}

}  // namespace stokefs::job
