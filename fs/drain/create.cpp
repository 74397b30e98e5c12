#include "fs/drain/create.h"

#include <unistd.h>

#include "core/text.h"
#include "fs/drain/restore.h"
#include "fs/s3/bucket.h"
#include "fs/source/path.h"

namespace stokefs::drain {
namespace {

using namespace scratch;

constexpr Duration kRestorerPause = 200ms;

Result<std::string> path_within(const std::string& target, const std::string& given) {
  std::string rest = given;
  if (given.starts_with('/') || S3Address::is_one(given)) {
    const std::string whole = TRY(target_in_normal_form(given)) + "/";
    if (!whole.starts_with(target + "/")) {
      return fail(Errc::invalid,
                  "{} is not within {}.\nGive --restore a part of the target, or no path.",
                  quote(given), quote(target));
    }
    rest = whole.substr(target.size());
  }
  auto path = clean_path(rest);
  return path ? path : fail(Errc::invalid, "the path {} {}", quote(given), path.error().message);
}

bool overlap(const VolumeData& one, const VolumeData& other) {
  const std::string left = one.target + "/";
  const std::string right = other.target + "/";
  return !other.target.empty() && (left.starts_with(right) || right.starts_with(left)) &&
         (one.endpoint == other.endpoint || one.endpoint.empty() || other.endpoint.empty());
}

// Two volumes would overwrite and delete each other's files. But one may succeed another.
Result<void> check_unshared(Cluster& cluster, const CreateOptions& options, Progress& progress) {
  const VolumesData listed = TRY(cluster.meta().ask(kListVolumes, {}, kCommandPatience));
  for (const VolumeData& other : listed.volumes) {
    if (other.name == options.volume.name || !overlap(options.volume, other)) {
      continue;
    }
    const std::string sharing =
        fmt::format("the volume {} drains to {}{}", other.name, quote(other.target),
                    other.undrained_files > 0 ? ", and has undrained data" : "");
    if (!options.restored_path && !options.overwrites) {
      return fail(Errc::conflict,
                  "{}.\nChoose another target, or add --restore or --overwrite if that volume is "
                  "no longer written to.",
                  sharing);
    }
    progress.warn(sharing + "; write to only one of the two");
  }
  return {};
}

// Says whether there is something to restore.
Result<bool> check_target(const CreateOptions& options) {
  const VolumeData& volume = options.volume;
  const Halt never;
  const auto is_empty = TRY(open_target(volume, options.timeout, never))->inspect();
  if (!is_empty) {
    return is_empty.error().within("cannot use " + quote(volume.target));
  }
  if (!*is_empty && !options.restored_path && !options.overwrites) {
    return fail(Errc::conflict,
                "{} is not empty.\nAdd --restore to load what it has into the volume, or "
                "--overwrite to drain over it.",
                quote(volume.target));
  }
  if (!*is_empty && options.restored_path) {
    TRY(check_restorable(volume, *options.restored_path, options.timeout));
  }
  return !*is_empty && options.restored_path.has_value();
}

// Of several that run at once, one restores and the others wait.
Result<std::optional<Drained>> see_restored(const ClusterFile& cluster,
                                            const CreateOptions& options, Progress& progress) {
  Halt halt;
  const auto remote = TRY(Remote::open({.cluster = cluster,
                                        .volume = options.volume.name,
                                        .role = Role::drainer,
                                        .timeout = options.timeout,
                                        .stopped_by_signals = &halt},
                                       halt));
  while (TRY(remote->state()).record.is_restoring) {
    const Result<void> joined = remote->join();
    if (!joined) {
      TRY(joined.error().code == Errc::busy ? halt.pause(kRestorerPause) : joined);
    } else if (TRY(remote->state()).record.is_restoring) {
      return {TRY(
          restore(*remote, options.restored_path.value_or(""), options.timeout, halt, progress))};
    }
  }
  return {std::nullopt};
}

Result<Created> make(const ClusterFile& cluster_file, CreateOptions& options, Progress& progress) {
  VolumeData& wanted = options.volume;
  const auto cluster = TRY(Cluster::connect(cluster_file));
  const auto known = find_volume(*cluster, wanted.name);
  if (!known && known.error().code != Errc::not_found) {
    return known.error();
  }
  if (!known && !wanted.target.empty()) {
    const Result<bool> restores = check_target(options);
    // Another node may have made it meanwhile, and filled the target.
    if (!restores && !find_volume(*cluster, wanted.name)) {
      return restores.error();
    }
    wanted.is_restoring = restores && *restores;
    TRY(check_unshared(*cluster, options, progress));
  }
  CreateRequestData request;
  request.volume = std::make_unique<VolumeData>(wanted);
  request.uid = geteuid();
  request.gid = getegid();
  return Created{.volume = TRY(cluster->meta().ask(kCreateVolume, request, kCommandPatience)),
                 .existed = static_cast<bool>(known)};
}

}  // namespace

Result<Created> create_volume(const ClusterFile& cluster_file, CreateOptions options,
                              Progress& progress) {
  VolumeData& wanted = options.volume;
  if (!wanted.target.empty()) {
    wanted.target = TRY(target_in_normal_form(wanted.target));
  }
  if (!wanted.endpoint.empty() && !S3Address::is_one(wanted.target)) {
    return fail(Errc::invalid, "--endpoint is for a target on S3");
  }
  if (wanted.endpoint.find('@') != std::string::npos) {
    return fail(Errc::invalid, "--endpoint is stored, so it may hold no password");
  }
  if (options.restored_path) {
    options.restored_path = TRY(path_within(wanted.target, *options.restored_path));
  }
  Created created = TRY(make(cluster_file, options, progress));
  if (!created.volume.is_restoring) {
    return created;
  }
  if (!options.restored_path) {
    return fail(Errc::conflict,
                "it exists, and has not been restored to the end.\nAdd --restore, or remove it.");
  }
  const auto restored = see_restored(cluster_file, options, progress);
  if (!restored) {
    return restored.error()
        .within("cannot restore")
        .with_remedy("The same command goes on from there.");
  }
  created.volume.is_restoring = false;
  created.restored = *restored;
  return created;
}

}  // namespace stokefs::drain
