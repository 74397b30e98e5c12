#include "transfer/drain/remove.h"

#include "core/text.h"
#include "transfer/drain/audit.h"
#include "transfer/drain/drain.h"
#include "transfer/drain/mirrors.h"
#include "transfer/drain/reconcile.h"

namespace stokefs::drain {
namespace {

constexpr Duration kCheckPatience = 10s;

// A later job may have deleted or replaced what the volume drained.
Result<void> check_later_rounds_explain(scratch::BlockingVolume& client, const Audit& audit,
                                        const Entries& record) {
  const std::set<std::string_view> missing(audit.missing.begin(), audit.missing.end());
  return for_each_mirror(client, "", scratch::Reach::all, [&](const Entry& mirror) -> Result<void> {
    const auto entry = record.find(mirror.path);
    if (missing.contains(mirror.path) && entry != record.end() &&
        entry->second.content == mirror.content &&
        (entry->second.presence == Presence::present ||
         entry->second.presence == Presence::missing)) {
      return fail(Errc::diverged,
                  "it has the last copy of {}, which the target has lost.\nRun: stokefs drain {} "
                  "--wait. Or add --force to lose it.",
                  quote(mirror.path), client.volume().name);
    }
    return {};
  });
}

// What is missing becomes undrained, which the metadata service then refuses to lose.
Result<void> check_target_has_all(const ClusterFile& cluster, const std::string& name,
                                  Progress& progress) {
  CancelToken cancel_token;
  const auto client = TRY(scratch::BlockingVolume::open({.cluster = cluster,
                                                         .volume = name,
                                                         .timeout = kCheckPatience,
                                                         .stopped_by_signals = &cancel_token},
                                                        cancel_token));
  const scratch::VolumeData& volume = client->volume();
  const auto target = TRY(open_target(volume, kCheckPatience, cancel_token, progress));
  const Context context{*client, *target, progress, kCheckPatience};
  RecordLog log(*target);
  const HeaderData head = TRY(log.peek());
  const Standing standing = standing_of(volume, head);
  Audit audit = TRY(audit_files(context));
  if (standing == Standing::behind) {
    return check_later_rounds_explain(*client, audit, TRY(log.read_entries(head)));
  }
  if (!audit.changed.empty()) {
    return fail(Errc::diverged,
                "it has the last copy of {} that someone has changed at the target, such as {}.\n"
                "To have them drained again, remove them there. Or add --force to lose them.",
                count_of(audit.changed.size(), "file"), quote(audit.changed.front()));
  }
  if (standing == Standing::no_record || TRY(log.lacks_files(head))) {
    audit.missing.emplace_back();
  }
  return note_missing(*client, audit.missing);
}

}  // namespace

Result<void> remove_volume(const ClusterFile& cluster_file, const std::string& name, bool force,
                           Progress& progress) {
  const auto cluster = TRY(Cluster::connect(cluster_file));
  const auto [volume, state] = TRY(scratch::find_volume(cluster->clients(), name));
  const bool would_be_refused =
      volume.undrained_files > 0 || !state.mounts.empty() || state.is_read_only;
  const bool has_drained_files = !volume.target.empty() && volume.inodes > 0 && volume.drained != 0;
  if (!force && !would_be_refused && has_drained_files) {
    TRY(check_may_drain({volume, state}));
    Result<void> checked = check_target_has_all(cluster_file, name, progress);
    if (!checked && checked.error().code == Errc::diverged) {
      return checked;
    }
    if (!checked) {
      return checked.error()
          .within("cannot check that " + quote(volume.target) + " has its files")
          .with_remedy("Add --force to remove it all the same.");
    }
  }
  TRY(cluster->meta().ask(scratch::kRemoveVolume, {.id = volume.id, .force = force},
                          kCommandPatience));
  return {};
}

}  // namespace stokefs::drain
