#include "transfer/drain/create.h"

#include <unistd.h>

#include "core/text.h"
#include "transfer/drain/drain.h"
#include "transfer/drain/restore.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

using scratch::BlockingVolume;
using scratch::find_volume;
using scratch::VolumeData;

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
  const scratch::VolumesData listed =
      TRY(cluster.meta().ask(scratch::kListVolumes, {}, kCommandPatience));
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

// Sets whether the new volume is restored, or else where in the target's record it begins.
Result<void> meet_target(CreateOptions& options, Progress& progress) {
  VolumeData& volume = options.volume;
  const CancelToken never;
  const auto target = TRY(open_target(volume, options.timeout, never, progress));
  TRY(target->make());
  const HeaderData head = TRY(RecordLog(*target).recover()).header;
  const bool is_empty = TRY(target->is_empty());
  if (!options.restored_path) {
    if (!is_empty && !options.overwrites) {
      return fail(Errc::exists,
                  "it is not empty.\nAdd --restore to load what it has into the volume, or "
                  "--overwrite to drain over it.");
    }
    volume.record = head.record;
    volume.round = head.round;
    volume.overwrites = !is_empty || head.round != 0;
    return {};
  }
  if (!is_empty) {
    TRY(check_restorable(volume, *options.restored_path, options.timeout));
  }
  volume.is_restoring = !is_empty || head.round != 0;
  volume.restored_path = is_empty ? "" : *options.restored_path;
  return {};
}

Result<bool> is_up_to_date(const VolumeData& volume, Duration patience,
                           const CancelToken& cancel_token, Progress& progress) {
  if (volume.is_restoring) {
    return false;
  }
  const auto target = TRY(open_target(volume, patience, cancel_token, progress));
  const Standing standing = standing_of(volume, TRY(RecordLog(*target).peek()));
  return standing != Standing::behind && standing != Standing::unrelated;
}

// Of several that run at once, one restores and the others wait. If the volume has a drainer, that
// does it.
Result<std::optional<Drained>> see_restored(const ClusterFile& cluster,
                                            const CreateOptions& options, Progress& progress) {
  CancelToken cancel_token;
  const auto client = TRY(BlockingVolume::open({.cluster = cluster,
                                                .volume = options.volume.name,
                                                .role = scratch::Role::drainer,
                                                .timeout = options.timeout,
                                                .stopped_by_signals = &cancel_token},
                                               cancel_token));
  Id waiter;
  for (Deadline last_well = Clock::now();;) {
    const auto [volume, state] = TRY(client->state(waiter));
    if (TRY(is_up_to_date(volume, options.timeout, cancel_token, progress))) {
      return {std::nullopt};
    }
    const Result<void> joined = client->join();
    if (joined) {
      const auto target = TRY(open_target(volume, options.timeout, cancel_token, progress));
      return TRY(reconcile({*client, *target, progress, options.timeout})).restored;
    }
    if (joined.error().code != Errc::busy) {
      return joined.error();
    }
    if (state.waiting == scratch::Waiting::refused) {
      return Error{Errc::diverged, state.drain_error};
    }
    last_well = state.drain_error.empty() ? Clock::now() : last_well;
    if (Clock::now() - last_well > options.timeout) {
      return Error{Errc::io, state.drain_error};
    }
    if (!volume.is_restoring && (waiter.empty() || state.waiting == scratch::Waiting::served)) {
      waiter = Id::random();
    }
    TRY(cancel_token.pause(kRestorerPause));
  }
}

Result<Created> make(const ClusterFile& cluster_file, CreateOptions& options, Progress& progress) {
  VolumeData& wanted = options.volume;
  const auto cluster = TRY(Cluster::connect(cluster_file));
  const auto known = find_volume(cluster->clients(), wanted.name);
  if (!known && known.error().code != Errc::not_found) {
    return known.error();
  }
  if (!known && !wanted.target.empty()) {
    const Result<void> met = meet_target(options, progress);
    // Another node may have made it meanwhile, and filled the target.
    if (!met && !find_volume(cluster->clients(), wanted.name)) {
      return met.error().within("cannot use " + quote(wanted.target));
    }
    TRY(check_unshared(*cluster, options, progress));
  } else if (known && known->record.is_restoring && known->record.drained == 0) {
    if (!options.restored_path) {
      return fail(Errc::conflict,
                  "it exists, and has not been restored to the end.\nAdd --restore, or remove it.");
    }
    wanted.is_restoring = true;
    wanted.restored_path = *options.restored_path;
  }
  scratch::CreateRequestData request;
  request.volume = std::make_unique<VolumeData>(wanted);
  request.uid = geteuid();
  request.gid = getegid();
  request.removes_quota = options.removes_quota;
  Created created{
      .volume = TRY(cluster->meta().ask(scratch::kCreateVolume, request, kCommandPatience)),
      .existed = static_cast<bool>(known)};
  if (known && known->record.drains_deletes != created.volume.drains_deletes) {
    progress.warn(created.volume.drains_deletes ? "deletions are drained from now on"
                                                : "deletions are no longer drained");
  }
  return created;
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
  if (created.volume.target.empty()) {
    return created;
  }
  if (created.volume.owner != meta_rpc::kKeyOwner) {
    const auto cluster = TRY(Cluster::open(cluster_file));
    if (const auto allowed = check_may_drain(TRY(find_volume(cluster->clients(), wanted.name)));
        !allowed) {
      return wanted.target.empty() ? Result(created) : allowed.error();
    }
  }
  const CancelToken never;
  const Result<bool> is_ready = is_up_to_date(created.volume, options.timeout, never, progress);
  if (!is_ready) {
    Error error = is_ready.error().within("cannot tell whether " + quote(created.volume.target) +
                                          " has newer files");
    if (!wanted.target.empty()) {
      return error;
    }
    progress.warn(error.message);
  }
  if (!is_ready || *is_ready) {
    return created;
  }
  const auto restored = see_restored(cluster_file, options, progress);
  if (!restored && restored.error().code == Errc::diverged) {
    return restored.error();
  }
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
