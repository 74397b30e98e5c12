// What the operations of draining and restoring do to a transaction.

#include "core/text.h"
#include "meta/server/volume_operations.h"
#include "meta/volume/directory_tree.h"
#include "meta/volume/mirrors.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kWriterMissedAfter = 3s;

Result<TextData> end_round(Context& at, const TextData& after) {
  TextData next{.text = TRY(TRY(at.volume.coordinator.round())->finish(at.txn, after.text))};
  if (next.text.empty()) {
    at.volume.coordinator.end_round();
  }
  return next;
}

Result<void> set_position(Context& at, const PositionData& position) {
  VolumeData& volume = at.txn.volume;
  volume.record = position.record;
  volume.round = position.round;
  volume.compares_all = position.compares_all;
  volume.overwrites = false;
  at.txn.changes_volume = true;
  return {};
}

Result<TextData> forget_changes(Context& at, const ForgetRequestData& request) {
  const auto is_gone = [&](const ChangeData& change) {
    return change.last <= request.up_to || change.is_unacknowledged;
  };
  return TextData{.text = TRY(Changes(at.txn).forget_page(at.txn, request.after, is_gone))};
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
  // The restore may replace their files. Ending them outdates this transaction.
  for (const Member* writer : writers) {
    TRY(at.sessions.end(writer->record.id));
  }
  if (writers.empty()) {
    at.volume.coordinator.note_drainer_gone();
    at.txn.volume.is_restoring = at.txn.changes_volume = true;
    at.txn.volume.drained = at.txn.stamp;
  }
  return VerdictData{.holds = writers.empty()};
}

Result<void> end_restore(Context& at, const PositionData& position) {
  VolumeData& volume = at.txn.volume;
  volume.is_restoring = false;
  volume.restored_path.clear();
  volume.begun = volume.drained = at.txn.stamp;
  at.volume.coordinator.end_round();
  if (position.has_last_copies) {
    TRY(Changes(at.txn).note_folder(kRoot, true));
  }
  return set_position(at, position);
}

}  // namespace

void add_drain_handlers(Handlers& handlers) {
  add_handler(handlers, kGetMirrors,
              [](Context& at, const auto& request) { return list_mirrors(at.txn, request); });
  add_handler(handlers, kNoteMissing,
              [](Context& at, const auto& request) { return note_missing(at.txn, request); });
  add_handler(handlers, kBeginRound, [](Context& at, const auto&) {
    return at.volume.coordinator.begin(at.txn, at.present());
  });
  add_handler(handlers, kListChanges,
              [](Context& at, const TextData& after) -> Result<ListingData> {
                return TRY(at.volume.coordinator.round())->changes(after.text, at.txn);
              });
  add_handler(handlers, kGetXattrs, [](Context& at, const PlaceData& place) -> Result<MirrorData> {
    return TRY(at.volume.coordinator.round())->xattrs(place.inode);
  });
  add_handler(handlers, kPutMirrors, [](Context& at, const auto& request) {
    put_mirrors(at.txn, request);
    return Result<void>();
  });
  add_handler(handlers, kEndRound, end_round);
  add_handler(handlers, kReportFailure, [](Context& at, const FailureData& failure) {
    at.volume.coordinator.note_failure(failure);
    return Result<void>();
  });
  add_handler(handlers, kSetPosition, set_position);
  add_handler(handlers, kBeginCheck, [](Context& at, const auto&) {
    return VerdictData{.holds = at.volume.coordinator.begin_check(at.volume.record)};
  });
  add_handler(handlers, kEndCheck, [](Context& at, const VerdictData& whole) {
    at.volume.coordinator.end_check(at.volume.record, whole.holds);
    return Result<void>();
  });
  add_handler(handlers, kForgetChanges, forget_changes);
  add_handler(handlers, kBeginRestore, begin_restore);
  add_handler(handlers, kRestoreInode, [](Context& at, const auto& mirror) {
    return DirectoryTree(at.txn).restore(mirror);
  });
  add_handler(handlers, kEndRestore, end_restore);
}

}  // namespace stokefs::scratch
