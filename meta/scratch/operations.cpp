#include "meta/scratch/operations.h"

#include <sys/stat.h>

#include <algorithm>

#include "meta/scratch/files.h"
#include "meta/scratch/locks.h"
#include "meta/scratch/tree.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kChoreTime = 10s;  // For which one mount has the volume's chores to itself.
constexpr size_t kMaxErrorBytes = 4096;

Result<Nothing> nothing(const Result<void>& outcome) {
  TRY(Result<void>(outcome));
  return Nothing();
}

Result<RenewedData> renew(Context& at, const RenewalData& request) {
  at.session.hold_only(request.open, at.call);
  return RenewedData{.has_chores = at.may_write && at.volume.may_have_chores &&
                                   Clock::now() >= at.volume.next_chore};
}

Result<InodeData> look_at(Context& at, const PlaceData& place) {
  InodeData inode = TRY(Tree(at.draft).stat(place));
  at.draft.note(inode);
  return inode;
}

Result<InodeData> open_file(Context& at, const OpenRequestData& request) {
  InodeData inode = TRY(Files(at.draft).open(request));
  at.session.hold(inode.number, at.call.serial);
  return inode;
}

Result<InodeData> make(Context& at, const MakeRequestData& request) {
  Tree tree(at.draft);
  if (const auto there =
          request.may_exist ? TRY(tree.find(request.parent, request.name)) : std::nullopt) {
    // Another node has made it since the kernel looked. Errc::stale has the kernel look again, and
    // check the permissions.
    const InodeData inode = TRY(at.draft.inode(there->inode));
    const bool may_use =
        request.uid == 0 || (request.uid == inode.uid && (~inode.mode & (S_IRUSR | S_IWUSR)) == 0);
    if (!S_ISREG(inode.mode) || !may_use) {
      return fail(Errc::stale, "the name has just been taken");
    }
    return open_file(at,
                     {.inode = inode.number, .truncates = request.truncates, .uid = request.uid});
  }
  InodeData inode = TRY(tree.make(request));
  if (request.opens) {
    at.session.hold(inode.number, at.call.serial);
  }
  return inode;
}

Result<InodeData> set(Context& at, const SetRequestData& request) {
  InodeData inode = TRY(at.draft.inode(request.inode));
  if (request.size) {
    TRY(Files(at.draft).resize(inode, *request.size, request.is_by_handle));
  }
  TRY(Tree(at.draft).set(inode, request));
  return inode;
}

Result<ListingData> list(Context& at, const ListRequestData& request) {
  return request.in_round ? TRY(at.volume.desk.round())->list(request)
                          : Tree(at.draft).list(request);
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
    return located(at, TRY(TRY(at.volume.desk.round())->map(request)));
  }
  InodeData inode = TRY(at.draft.inode(request.inode));
  return located(
      at, TRY(Content(at.draft, inode).map(request.offset, request.offset + request.length)));
}

Result<wire::PlacementsData> allocate(Context& at, const wire::AllocateRequestData& request) {
  if (request.blobs.size() > meta_rpc::kMaxBlobsPerRequest) {
    return fail(Errc::invalid, "a request may name at most {} blobs",
                meta_rpc::kMaxBlobsPerRequest);
  }
  return at.copies.allocate(request.blobs, {.owner = at.volume.record.id,
                                            .replicas = at.volume.record.replicas,
                                            .upload = at.draft.session,
                                            .is_pending = true});
}

Result<Nothing> discard(Context& at, const BlobListData& request) {
  std::vector<std::pair<Id, Id>> references;
  for (const Id& blob : request.blobs) {
    if (TRY(at.blobs.refers(at.draft.session, blob))) {
      references.emplace_back(at.draft.session, blob);
    }
  }
  BlobTable::Edit edit;
  TRY(at.blobs.unshare(edit, std::move(references), BlobTable::Fate::deleted));
  return nothing(at.blobs.commit(std::move(edit), Durability::lazy));
}

Result<InodeData> commit(Context& at, const CommitRequestData& request) {
  if (request.basis != 0) {
    at.volume.next_chore = {};
  }
  return Files(at.draft).commit(request, at.blobs);
}

Result<Nothing> close_file(Context& at, const CloseRequestData& request) {
  TRY(Changes(at.draft).part(request.inode, request.parting, at.volume.desk.awaits(request.inode)));
  return nothing(at.volume.desk.hear_of(request.inode, at.draft));
}

// Takes the files in turn. A map with no extents says to ask again.
Result<MapData> take_chore(Context& at, const Nothing& /*request*/) {
  LiveVolume& volume = at.volume;
  if (Clock::now() < volume.next_chore) {
    return MapData();
  }
  const std::string prefix = at.draft.key(Part::chore);
  auto chore = TRY(at.draft.next(prefix, Draft::rest_of(volume.last_chore + 1)));
  chore = chore ? chore : TRY(at.draft.next(prefix));
  if (!chore) {
    volume.may_have_chores = false;
    return MapData();
  }
  volume.last_chore = number_in(chore->rest);
  auto inode = TRY(at.draft.find<InodeData>(at.draft.key(Part::inode, volume.last_chore)));
  if (!inode) {
    at.draft.erase(prefix + chore->rest);
    return MapData{.inode = volume.last_chore};
  }
  MapData map{.extents = TRY(Content(at.draft, *inode).chore()),
              .version = inode->version,
              .inode = inode->number};
  volume.next_chore = map.extents.empty() ? Deadline() : Clock::now() + kChoreTime;
  return located(at, std::move(map));
}

Result<RoundData> begin_round(Context& at, const Nothing& /*request*/) {
  // Else rounds that follow each other closely would keep those blobs for ever.
  return at.volume.has_kept_blobs && !at.volume.desk.has_round()
             ? RoundData()
             : at.volume.desk.begin(at.draft, at.database);
}

Result<TextData> end_round(Context& at, const TextData& after) {
  TextData next{.text = TRY(TRY(at.volume.desk.round())->finish(at.draft, after.text))};
  if (next.text.empty()) {
    at.volume.desk.end("");
  }
  return next;
}

class Handlers {
 public:
  Handlers() {
    add_names();
    add_files();
    add_draining();
  }

  [[nodiscard]] const Handler* find(uint16_t code) const {
    const auto found = handlers_.find(code);
    return found == handlers_.end() ? nullptr : &found->second;
  }

 private:
  template <class Request, class Response, class Run>
  void add(Operation<Request, Response> operation, Run run) {
    handlers_[operation.code] = {
        operation.effect, operation.code >= kBeginRound.code,
        [run](Context& at) -> Result<std::string> {
          return encode(TRY(Result<Response>(run(at, TRY(decode<Request>(at.call.body))))));
        }};
  }

  void add_names() {
    add(kRenew, renew);
    add(kDescribe, [](Context& at, const auto&) { return at.draft.volume; });
    add(kStat, look_at);
    add(kGetPath, [](Context& at, const PlaceData& place) -> Result<TextData> {
      return TextData{.text = TRY(Tree(at.draft).path_of(place.inode)).value_or("")};
    });
    add(kList, list);
    add(kMake, make);
    add(kLink, [](Context& at, const auto& request) { return Tree(at.draft).link(request); });
    add(kUnlink, [](Context& at, const auto& place) {
      return nothing(Tree(at.draft).remove(place, false));
    });
    add(kRemoveDirectory,
        [](Context& at, const auto& place) { return nothing(Tree(at.draft).remove(place, true)); });
    add(kRename,
        [](Context& at, const auto& request) { return nothing(Tree(at.draft).rename(request)); });
    add(kSet, set);
    add(kGetXattr, [](Context& at, const auto& place) { return Tree(at.draft).xattr(place); });
    add(kSetXattr, [](Context& at, const auto& request) {
      return nothing(Tree(at.draft).set_xattr(request, false));
    });
    add(kRemoveXattr, [](Context& at, const PlaceData& place) {
      return nothing(Tree(at.draft).set_xattr({.inode = place.inode, .name = place.name}, true));
    });
  }

  void add_files() {
    add(kOpen, open_file);
    add(kMap, map);
    add(kAllocate, allocate);
    add(kDiscard, discard);
    add(kCommit, commit);
    add(kPunch, [](Context& at, const auto& request) { return Files(at.draft).punch(request); });
    add(kClose, close_file);
    add(kLock, [](Context& at, const auto& request) { return lock(at.draft, request); });
    add(kDoubtLocks, [](Context& at, const LockDoubtData& doubt) -> Result<Nothing> {
      TRY(doubt_locks(at.draft, doubt));
      return Nothing();
    });
    add(kTakeChore, take_chore);
  }

  void add_draining() {
    add(kBeginRound, begin_round);
    add(kListChanges, [](Context& at, const TextData& after) -> Result<ListingData> {
      return TRY(at.volume.desk.round())->changes(after.text);
    });
    add(kGetMirrors,
        [](Context& at, const auto& request) { return get_mirrors(at.draft, request); });
    add(kPutMirrors, [](Context& at, const auto& request) {
      put_mirrors(at.draft, request);
      if (std::ranges::any_of(request.mirrors, [](const auto& each) {
            return each.version != 0 && S_ISREG(each.mode);
          })) {
        at.volume.desk.note_progress();
      }
      return Nothing();
    });
    add(kEndRound, end_round);
    add(kFailRound, [](Context& at, const TextData& reason) {
      at.volume.desk.end(reason.text.substr(0, kMaxErrorBytes));
      return Nothing();
    });
    add(kEndRestore, [](Context& at, const auto&) {
      at.draft.volume.is_restoring = false;
      at.draft.volume.begun = at.draft.volume.drained = at.draft.stamp;
      at.draft.changes_volume = true;
      return Nothing();
    });
  }

  std::map<uint16_t, Handler> handlers_;
};

}  // namespace

const Handler* handler_of(uint16_t operation) {
  static const Handlers handlers;
  return handlers.find(operation);
}

}  // namespace stokefs::scratch
