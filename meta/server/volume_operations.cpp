#include "meta/server/volume_operations.h"

#include <sys/stat.h>

#include <algorithm>

#include "meta/server/requests.h"
#include "meta/volume/directory_tree.h"
#include "meta/volume/files.h"
#include "meta/volume/locks.h"

namespace stokefs::scratch {
namespace {

// For which one mount has the volume's compactions to itself.
constexpr Duration kCompactionTime = 10s;

// So that a listing holds another tenant up no longer than any other call.
constexpr size_t kEntriesPerShortPage = 16;

// Under one grant. The count lags, so a renewal is refused only far beyond it.
constexpr size_t kMaxOpenFiles = 1U << 20U;

Result<void> check_open_files(const Context& at, size_t limit = kMaxOpenFiles) {
  if (at.rights.are_unlimited() || at.sessions.open_files_of(at.rights.record.id) < limit) {
    return {};
  }
  return fail(Errc::too_many_open, "the grant has {} files open on volumes", kMaxOpenFiles);
}

Result<RenewedData> renew(Context& at, const RenewalData& request) {
  if (std::ranges::any_of(request.open,
                          [&](uint64_t each) { return !at.session.open.contains(each); })) {
    TRY(check_open_files(at, 2 * kMaxOpenFiles));
  }
  at.session.hold_only(request.open, at.call);
  return RenewedData{.has_compactions = at.rights.may_write(at.volume.record.name) &&
                                        at.volume.may_have_compactions &&
                                        Clock::now() >= at.volume.next_compaction,
                     .overtaken = at.volume.mappings.renew(at.call, request.mappable)};
}

Result<InodeData> look_at(Context& at, const PlaceData& place) {
  InodeData inode = TRY(DirectoryTree(at.txn).stat(place));
  at.txn.note(inode);
  return inode;
}

Result<InodeData> open_file(Context& at, const OpenRequestData& request) {
  TRY(check_open_files(at));
  InodeData inode = TRY(Files(at.txn).open(request));
  at.session.hold(inode.number, at.call.serial);
  at.volume.mappings.open(at.call, inode.number, request.mapping);
  return inode;
}

Result<InodeData> make(Context& at, const MakeRequestData& request) {
  DirectoryTree tree(at.txn);
  if (const auto there =
          request.may_exist ? TRY(tree.find(request.parent, request.name)) : std::nullopt) {
    // Another node has made it since the kernel looked. Errc::stale has the kernel look again, and
    // check the permissions.
    const InodeData inode = TRY(at.txn.inode(there->inode));
    const bool may_use =
        request.uid == 0 || (request.uid == inode.uid && (~inode.mode & (S_IRUSR | S_IWUSR)) == 0);
    if (!S_ISREG(inode.mode) || !may_use) {
      return fail(Errc::stale, "the name has just been taken");
    }
    return open_file(at, {.inode = inode.number,
                          .truncates = request.truncates,
                          .uid = request.uid,
                          .mapping = request.mapping});
  }
  if (request.opens) {
    TRY(check_open_files(at));
  }
  InodeData inode = TRY(tree.make(request));
  if (request.opens) {
    at.session.hold(inode.number, at.call.serial);
    at.volume.mappings.open(at.call, inode.number, request.mapping);
  }
  return inode;
}

Result<InodeData> set(Context& at, const SetRequestData& request) {
  InodeData inode = TRY(at.txn.inode(request.inode));
  if (request.size) {
    TRY(Files(at.txn).resize(inode, *request.size, request.is_by_handle));
  }
  TRY(DirectoryTree(at.txn).set(inode, request));
  return inode;
}

Result<ListingData> list(Context& at, const ListRequestData& request) {
  return request.in_round ? TRY(at.volume.coordinator.round())->list(request)
                          : DirectoryTree(at.txn).list(
                                request, at.is_contended ? kEntriesPerShortPage : kEntriesPerPage);
}

Result<MapData> located(const Context& at, MapData map) {
  for (ExtentData& extent : map.extents) {
    extent.stores = extent.blob.empty() ? std::vector<Id>() : TRY(at.blobs.stores_of(extent.blob));
  }
  return map;
}

Result<MapData> map(Context& at, MapRequestData request) {
  request.offset = std::min(request.offset, kMaxSize);
  request.length = std::min(request.length, kMaxSize - request.offset);
  if (request.in_round) {
    return located(at, TRY(TRY(at.volume.coordinator.round())->map(request)));
  }
  std::optional<Transaction> base;
  if (request.in_base) {
    const MappingTable::Base* found = at.volume.mappings.base_of(at.txn.session, request.inode);
    if (found == nullptr) {
      return fail(Errc::overtaken, "what the file held before is no longer known");
    }
    base.emplace(*found->frozen, found->volume).session = at.txn.session;
  }
  Transaction& view = base ? *base : at.txn;
  InodeData inode = TRY(view.inode(request.inode));
  return located(at,
                 TRY(Content(view, inode).map(request.offset, request.offset + request.length)));
}

Result<wire::PlacementsData> allocate(Context& at, const wire::AllocateRequestData& request) {
  TRY(check_blob_count(request.blobs.size()));
  at.urgency = urgency_of(request);
  Allowance allowance = at.owners.allowance(at.rights, at.volume.record.replicas);
  if (allowance.is_grant_limit && allowance.refusal.code == Errc::no_space) {
    allowance.refusal.code = Errc::over_quota;
  }
  return at.copies.allocate(request,
                            {.owner = at.volume.record.id,
                             .replicas = at.volume.record.replicas,
                             .upload = at.txn.session,
                             .is_pending = true,
                             .payer = at.rights.owner},
                            allowance);
}

Result<InodeData> commit(Context& at, const CommitRequestData& request) {
  if (request.basis != 0) {
    at.volume.next_compaction = {};
  }
  InodeData inode = TRY(Files(at.txn).commit(request, at.blobs));
  if (!at.txn.activity.closes && at.txn.activity.bytes >= kLeastBulkBytes) {
    at.urgency = request.is_unawaited ? ReplyUrgency::none : ReplyUrgency::soon;
  }
  const uint64_t added = minus_or_zero(at.txn.volume.inline_bytes, at.volume.record.inline_bytes);
  if (const Allowance room = at.owners.granted_room(at.rights); room.bytes < added) {
    return Error(Errc::over_quota, room.refusal.message);
  }
  return inode;
}

Result<void> close_file(Context& at, const CloseRequestData& request) {
  DrainCoordinator& coordinator = at.volume.coordinator;
  TRY(Changes(at.txn).part(
      request.inode, request.parting,
      std::bind_front(&DrainCoordinator::awaits, &coordinator, request.inode)));
  return coordinator.hear_of(request.inode, at.txn);
}

// Takes the files in turn. A map with no extents says to ask again.
Result<MapData> take_compaction(Context& at, const Nothing& /*request*/) {
  LiveVolume& volume = at.volume;
  if (Clock::now() < volume.next_compaction) {
    return MapData();
  }
  const std::string prefix = at.txn.key(Part::compaction);
  auto compaction = TRY(at.txn.next(prefix, Transaction::rest_of(volume.last_compacted_file + 1)));
  compaction = compaction ? compaction : TRY(at.txn.next(prefix));
  if (!compaction) {
    volume.may_have_compactions = false;
    return MapData();
  }
  volume.last_compacted_file = number_in(compaction->rest);
  auto inode = TRY(at.txn.find<InodeData>(at.txn.key(Part::inode, volume.last_compacted_file)));
  if (!inode) {
    at.txn.erase(prefix + compaction->rest);
    return MapData{.inode = volume.last_compacted_file};
  }
  MapData map{.extents = TRY(Content(at.txn, *inode).compaction()),
              .version = inode->version,
              .inode = inode->number};
  volume.next_compaction = map.extents.empty() ? Deadline() : Clock::now() + kCompactionTime;
  return located(at, std::move(map));
}

void add_name_handlers(Handlers& all) {
  add_handler(all, kRenew, renew);
  add_handler(all, kDescribe, [](Context& at, const auto&) { return at.txn.volume; });
  add_handler(all, kStat, look_at);
  add_handler(all, kGetPath, [](Context& at, const PlaceData& place) -> Result<TextData> {
    return TextData{.text = TRY(DirectoryTree(at.txn).path_of(place.inode)).value_or("")};
  });
  add_handler(all, kList, list);
  add_handler(all, kMake, make);
  add_handler(all, kLink,
              [](Context& at, const auto& request) { return DirectoryTree(at.txn).link(request); });
  add_handler(all, kUnlink, [](Context& at, const auto& place) {
    return DirectoryTree(at.txn).remove(place, false);
  });
  add_handler(all, kRemoveDirectory, [](Context& at, const auto& place) {
    return DirectoryTree(at.txn).remove(place, true);
  });
  add_handler(all, kRename, [](Context& at, const auto& request) {
    return DirectoryTree(at.txn).rename(request);
  });
  add_handler(all, kSet, set);
  add_handler(all, kGetXattr,
              [](Context& at, const auto& place) { return DirectoryTree(at.txn).xattr(place); });
  add_handler(all, kSetXattr, [](Context& at, const auto& request) {
    return DirectoryTree(at.txn).set_xattr(request, false);
  });
  add_handler(all, kRemoveXattr, [](Context& at, const PlaceData& place) {
    return DirectoryTree(at.txn).set_xattr({.inode = place.inode, .name = place.name}, true);
  });
}

void add_file_handlers(Handlers& all) {
  add_handler(all, kOpen, open_file);
  add_handler(all, kMap, map);
  add_handler(all, kAllocate, allocate);
  add_handler(all, kDiscard, [](Context& at, const BlobListData& request) {
    return at.blobs.give_up(at.txn.session, request.blobs, Durability::lazy);
  });
  add_handler(all, kCommit, commit);
  add_handler(all, kPunch,
              [](Context& at, const auto& request) { return Files(at.txn).punch(request); });
  add_handler(all, kClose, close_file);
  add_handler(all, kLock, [](Context& at, const auto& request) {
    return lock(at.txn, request, std::bind_front(&SessionTable::has_lapsed, &at.sessions));
  });
  add_handler(all, kDoubtLocks,
              [](Context& at, const auto& doubt) { return doubt_locks(at.txn, doubt); });
  add_handler(all, kTakeCompaction, take_compaction);
}

}  // namespace

const Handler* handler_of(uint16_t operation) {
  static const Handlers handlers = [] {
    Handlers all;
    add_name_handlers(all);
    add_file_handlers(all);
    add_drain_handlers(all);
    return all;
  }();
  const auto found = handlers.find(operation);
  return found == handlers.end() ? nullptr : &found->second;
}

}  // namespace stokefs::scratch
