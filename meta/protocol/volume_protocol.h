// The methods and operations of scratch volumes. volume_protocol.fbs describes their messages.
#pragma once

#include "meta/protocol/protocol.h"
#include "meta/protocol/volume_protocol_generated.h"

namespace stokefs::scratch {

constexpr Method<VolumeRequestData, VolumesData> kListVolumes{43};
constexpr Method<CreateRequestData, VolumeData> kCreateVolume{44};
constexpr Method<VolumeRequestData, wire::EmptyData> kRemoveVolume{45};
constexpr Method<SessionData, VolumeData> kJoin{46};
constexpr Method<CallData, OutcomeData> kCall{47};
constexpr Method<ListenerData, ListenerData> kListen{57};
constexpr Method<ListenerData, wire::EmptyData> kAnnounce{58};

// What a call carries. A change takes effect once however often it is sent, and is durable before
// it is answered unless the call says otherwise.
enum class Effect : uint8_t { none, change };

template <class Request, class Response>
struct Operation {
  uint16_t code;
  Effect effect = Effect::none;
};

using Nothing = wire::EmptyData;

constexpr Operation<RenewalData, RenewedData> kRenew{1};
constexpr Operation<Nothing, Nothing> kLeave{2};
constexpr Operation<Nothing, VolumeData> kDescribe{3};

constexpr Operation<PlaceData, InodeData> kStat{10};  // Of the name in the inode, if there is one.
constexpr Operation<ListRequestData, ListingData> kList{11};
constexpr Operation<MakeRequestData, InodeData> kMake{12, Effect::change};
constexpr Operation<LinkRequestData, InodeData> kLink{13, Effect::change};
constexpr Operation<PlaceData, Nothing> kUnlink{14, Effect::change};
constexpr Operation<PlaceData, Nothing> kRemoveDirectory{15, Effect::change};
constexpr Operation<RenameRequestData, Nothing> kRename{16, Effect::change};
constexpr Operation<SetRequestData, InodeData> kSet{17, Effect::change};
constexpr Operation<PlaceData, TextData> kGetXattr{18};  // With no name, all names.
constexpr Operation<XattrRequestData, Nothing> kSetXattr{19, Effect::change};
constexpr Operation<PlaceData, Nothing> kRemoveXattr{20, Effect::change};
constexpr Operation<PlaceData, TextData> kGetPath{21};  // Empty if it has none.

constexpr Operation<OpenRequestData, InodeData> kOpen{30, Effect::change};
constexpr Operation<MapRequestData, MapData> kMap{31};
constexpr Operation<wire::AllocateRequestData, wire::PlacementsData> kAllocate{32};
constexpr Operation<BlobListData, Nothing> kDiscard{33};
constexpr Operation<CommitRequestData, InodeData> kCommit{34, Effect::change};
constexpr Operation<PunchRequestData, InodeData> kPunch{35, Effect::change};
constexpr Operation<CloseRequestData, Nothing> kClose{36, Effect::change};
constexpr Operation<LockRequestData, LockReplyData> kLock{37, Effect::change};
constexpr Operation<Nothing, MapData> kTakeCompaction{38};
constexpr Operation<LockDoubtData, Nothing> kDoubtLocks{39, Effect::change};
constexpr Operation<MirrorRequestData, MirrorsData> kGetMirrors{40};
constexpr Operation<PathsData, Nothing> kNoteMissing{41, Effect::change};  // At the target.

// The rest is the drainer's. A round sees the volume as it was at one moment; kBeginRound is asked
// until it is ready. kListChanges takes a listing's `next`, and its entries have paths for names.
// They include the top, and each folder that has a change.
constexpr Operation<Nothing, RoundData> kBeginRound{50, Effect::change};
constexpr Operation<TextData, ListingData> kListChanges{51};
constexpr Operation<PlaceData, MirrorData> kGetXattrs{52};  // In the round.
constexpr Operation<MirrorsData, Nothing> kPutMirrors{53, Effect::change};
constexpr Operation<TextData, TextData> kEndRound{54, Effect::change};  // Paged likewise.
constexpr Operation<FailureData, Nothing> kReportFailure{55, Effect::change};
constexpr Operation<PositionData, Nothing> kSetPosition{57, Effect::change};

// For waiters. The first says whether any is due a check, and the second is told if all was there.
constexpr Operation<Nothing, VerdictData> kBeginCheck{58};
constexpr Operation<VerdictData, Nothing> kEndCheck{59};

// Restoring. kForgetChanges also takes those that were never acknowledged, and is paged.
// kBeginRestore gives Errc::diverged if the volume has others. If it says no, both are asked again.
constexpr Operation<ForgetRequestData, TextData> kForgetChanges{60, Effect::change};
constexpr Operation<Nothing, VerdictData> kBeginRestore{61, Effect::change};
constexpr Operation<MirrorData, InodeData> kRestoreInode{62, Effect::change};
constexpr Operation<PositionData, Nothing> kEndRestore{63, Effect::change};

constexpr uint64_t kRoot = 1;
constexpr size_t kMaxEntryNameBytes = 255;
constexpr uint64_t kMaxSize = INT64_MAX;
constexpr size_t kMaxExtentsPerMessage = 1024;
constexpr size_t kMirrorsPerMessage = 256;
constexpr uint16_t kSlots = 128;

// A target keeps its record in a folder whose name begins so. No name at a volume's top may.
constexpr std::string_view kReservedPrefix = ".stokefs-drain-";

// Whoever uses SQLite's WAL index, a shared mapping of the file DATABASE-shm, has this byte locked.
constexpr uint64_t kWalIndexLockByte = 128;

// An inode number with this bit has no file, but can be locked. It stands for a dataset's file.
constexpr uint64_t kLockOnlyBit = 1ULL << 63U;

// A blob would cost such a write two more round trips and several syncs, and waste a page or two.
constexpr size_t kMaxInlineBytes = 32 * kKiB;

constexpr Duration kRenewalInterval = 500ms;
constexpr Duration kDrainerLease = 8s;

// So short that a lease is never recalled: a change waits for it to end.
constexpr Duration kDirectoryLease = 20ms;

// A volume with such a name goes once it has had no mount for this long. Any grant that may write
// has those that begin with its prefix.
constexpr Duration kTemporaryVolumeTime = 10min;
inline std::string temporary_prefix(const Id& grant) {
  return fmt::format("_temporary-{:.16}-", grant.hex());
}
inline std::string temporary_name(const Id& grant, const Id& scope) {
  return fmt::format("{}{:.16}", temporary_prefix(grant), scope.hex());
}
inline bool is_temporary(std::string_view name) {
  return name.starts_with("_temporary-") && name.size() == temporary_name({}, {}).size();
}

Time time_now();

inline bool operator<(const Time& left, const Time& right) {
  return std::pair(left.s(), left.ns()) < std::pair(right.s(), right.ns());
}

inline bool operator==(const Time& left, const Time& right) {
  return left.s() == right.s() && left.ns() == right.ns();
}

// Names one version of a file, or a folder, in all the volumes that it is ever restored to.
Id content_of(const Id& volume, const InodeData& inode);

// The last version of the file that any other session made.
inline uint64_t foreign_version_of(const InodeData& inode, const Id& session) {
  return inode.writer == session.low ? inode.before_writer : inode.version;
}

inline uint64_t end_of(const ExtentData& extent) {
  return extent.offset + extent.length;
}

// What lies between two offsets of its file, of which there must be some.
ExtentData clipped(const ExtentData& extent, uint64_t begin, uint64_t end);

// Lengthens `extent` by `next`, if that follows it both in the file and in one blob.
bool absorb(ExtentData& extent, const ExtentData& next);

}  // namespace stokefs::scratch
