// What the operations of draining and restoring do to a draft.
#include <algorithm>

#include "core/text.h"
#include "meta/server/volume_operations.h"
#include "meta/volume/mirrors.h"
#include "meta/volume/tree.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kWriterMissedAfter = 3s;

Result<TextData> end_round(Context& at, const TextData& after) {
  TextData next{.text = TRY(TRY(at.volume.desk.round())->finish(at.draft, after.text))};
  if (next.text.empty()) {
    at.volume.desk.end_round();
  }
  return next;
}

Result<void> set_position(Context& at, const PositionData& position) {
  VolumeData& volume = at.draft.volume;
  volume.record = position.record;
  volume.round = position.round;
  volume.compares_all = position.compares_all;
  volume.overwrites = false;
  at.draft.changes_volume = true;
  return {};
}

Result<TextData> forget_changes(Context& at, const ForgetRequestData& request) {
  const auto is_gone = [&](const ChangeData& change) {
    return change.last <= request.up_to || change.is_unacknowledged;
  };
  return TextData{.text = TRY(Changes(at.draft).forget_page(at.draft, request.after, is_gone))};
}

// The sessions that are writing a file, or may come back to one.
std::set<const Member*> writers_of(const Context& at) {
  std::set<const Member*> writers;
  const auto add = [&](const Id& session) {
    if (const auto member = at.sessions.find(session)) {
      writers.insert(*member);
    }
  };
  for (const auto& [inode, file] : at.volume.unclosed) {
    for (const WriterData& writer : file.writers) {
      add(writer.session);
    }
    for (const Id& quitter : file.quitters) {
      if (const auto member = at.sessions.find(quitter); member && !(*member)->is_live()) {
        add(quitter);
      }
    }
  }
  return writers;
}

Result<VerdictData> begin_restore(Context& at, const Nothing& /*request*/) {
  const VolumeData& volume = at.volume.record;
  if (volume.undrained_files > 0) {
    return fail(Errc::diverged, "it has {} of its own",
                count_of(volume.undrained_files, "undrained change"));
  }
  const std::set<const Member*> writers = writers_of(at);
  for (const Member* writer : writers) {
    if (writer->is_connected() && writer->silence < kWriterMissedAfter) {
      return fail(Errc::diverged, "it is being written to on {}", writer->record.host);
    }
  }
  // The restore may replace their files. Ending them changes the volume, and outdates the draft.
  for (const Member* writer : writers) {
    TRY(at.sessions.end(writer->record.id));
  }
  if (writers.empty()) {
    at.volume.desk.note_drainer_gone();
    at.draft.volume.is_restoring = at.draft.changes_volume = true;
    at.draft.volume.drained = at.draft.stamp;
  }
  return VerdictData{.holds = writers.empty()};
}

Result<void> end_restore(Context& at, const PositionData& position) {
  VolumeData& volume = at.draft.volume;
  volume.is_restoring = false;
  volume.restored_path.clear();
  volume.begun = volume.drained = at.draft.stamp;
  at.volume.desk.end_round();
  TRY(position.has_last_copies ? Changes(at.draft).note_folder(kRoot, true) : Result<void>());
  return set_position(at, position);
}

}  // namespace

void add_drain_handlers(Handlers& handlers) {
  add_handler(handlers, kGetMirrors,
              [](Context& at, const auto& request) { return list_mirrors(at.draft, request); });
  add_handler(handlers, kNoteMissing,
              [](Context& at, const auto& request) { return note_missing(at.draft, request); });
  add_handler(handlers, kBeginRound, [](Context& at, const auto&) {
    return at.volume.desk.begin(at.draft, at.present());
  });
  add_handler(handlers, kListChanges,
              [](Context& at, const TextData& after) -> Result<ListingData> {
                return TRY(at.volume.desk.round())->changes(after.text, at.draft);
              });
  add_handler(handlers, kGetXattrs, [](Context& at, const PlaceData& place) -> Result<MirrorData> {
    return TRY(at.volume.desk.round())->xattrs(place.inode);
  });
  add_handler(handlers, kPutMirrors, [](Context& at, const auto& request) {
    put_mirrors(at.draft, request);
    return Result<void>();
  });
  add_handler(handlers, kEndRound, end_round);
  add_handler(handlers, kReportFailure, [](Context& at, const FailureData& failure) {
    at.volume.desk.note_failure(failure);
    return Result<void>();
  });
  add_handler(handlers, kSetPosition, set_position);
  add_handler(handlers, kBeginCheck, [](Context& at, const auto&) {
    return VerdictData{.holds = at.volume.desk.begin_check(at.volume.record)};
  });
  add_handler(handlers, kEndCheck, [](Context& at, const VerdictData& whole) {
    at.volume.desk.end_check(at.volume.record, whole.holds);
    return Result<void>();
  });
  add_handler(handlers, kForgetChanges, forget_changes);
  add_handler(handlers, kBeginRestore, begin_restore);
  add_handler(handlers, kRestoreInode,
              [](Context& at, const auto& mirror) { return Tree(at.draft).restore(mirror); });
  add_handler(handlers, kEndRestore, end_restore);
}

}  // namespace stokefs::scratch
