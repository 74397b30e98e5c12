// The methods of the metadata service. protocol.fbs describes their messages.
#pragma once

#include <ctime>

#include "core/event_loop.h"
#include "meta/protocol/protocol_generated.h"
#include "transport/method.h"

namespace stokefs::meta_rpc {

constexpr Method<wire::WatchRequestData, wire::CatalogData> kWatch{16};
constexpr Method<wire::VersionRequestData, wire::ManifestData> kGetManifest{17};
constexpr Method<wire::SegmentRequestData, wire::PlacementsData> kGetSegment{18};
constexpr Method<wire::UseRequestData, wire::EmptyData> kUse{19};
constexpr Method<wire::RemoveRequestData, wire::EmptyData> kRemove{20};

// Staging, in order. kCheckUpload refuses what kBeginUpload would, and changes nothing.
constexpr Method<wire::UploadData, wire::LeaseData> kCheckUpload{21};
constexpr Method<wire::UploadData, wire::LeaseData> kBeginUpload{22};
constexpr Method<wire::UploadReportData, wire::EmptyData> kRenewUpload{23};
constexpr Method<wire::AllocateRequestData, wire::PlacementsData> kAllocate{24};
constexpr Method<wire::SegmentRequestData, wire::EmptyData> kPutSegment{25};
constexpr Method<wire::PublishRequestData, wire::PublishedData> kPublish{26};
constexpr Method<wire::AbortRequestData, wire::EmptyData> kAbortUpload{27};

constexpr Method<wire::HeartbeatData, wire::OrdersData> kHeartbeat{28};
constexpr Method<wire::InventoryData, wire::InventoryReplyData> kInventory{29};
constexpr Method<wire::OrphansData, wire::OrphansData> kOrphans{30};

constexpr Method<wire::LocateRequestData, wire::PlacementsData> kLocate{31};
constexpr Method<wire::RetireRequestData, wire::RetirementData> kRetire{32};
constexpr Method<wire::BackupRequestData, wire::BackupPageData> kBackup{33};

// Sharing blobs with versions, with interrupted stages, and among parts.
constexpr Method<wire::UploadsRequestData, wire::UploadsData> kListUploads{34};
constexpr Method<wire::ReceiptsRequestData, wire::ReceiptsData> kGetReceipts{35};
constexpr Method<wire::ReceiptsData, wire::EmptyData> kPutReceipts{36};
constexpr Method<wire::ReleaseRequestData, wire::EmptyData> kRelease{37};
constexpr Method<wire::MemberPageData, wire::EmptyData> kPutMembers{38};
constexpr Method<wire::MemberPageData, wire::MemberPageData> kGetMembers{39};
constexpr Method<wire::HeldRequestData, wire::HeldBlobsData> kListHeld{55};

constexpr Method<wire::RoomRequestData, wire::RoomData> kMakeRoom{40};
constexpr Method<wire::KeepRequestData, wire::VersionInfoData> kKeep{41};
constexpr Method<wire::PinRequestData, wire::VersionInfoData> kPin{42};

// 43 to 47 are in volume_protocol.h.
constexpr Method<wire::GrantData, wire::EmptyData> kGrant{48};
constexpr Method<wire::RevokeRequestData, wire::EmptyData> kRevoke{49};
constexpr Method<wire::EmptyData, wire::GrantsData> kListGrants{50};
constexpr Method<wire::WatchRequestData, wire::AccessTableData> kGetAccess{51};
constexpr Method<wire::PutCheckData, wire::EmptyData> kCheckPut{52};
constexpr Method<wire::JobRequestData, wire::JobVersionData> kAgree{53};
constexpr Method<wire::PassReportData, wire::CohortData> kReportPass{54};
constexpr Method<wire::SwarmRequestData, wire::SwarmReplyData> kJoinSwarm{56};

// On-demand versions. 57 and 58 are in volume_protocol.h. A loader also calls kAllocate.
constexpr Method<wire::PutRecipesData, wire::EmptyData> kPutRecipes{59};
constexpr Method<wire::LoaderReportData, wire::LoaderOrdersData> kReportLoader{60};
constexpr Method<wire::PlannedRequestData, wire::PlannedReplyData> kWitness{61};
constexpr Method<wire::PlannedRequestData, wire::EmptyData> kCommitLoaded{62};
constexpr Method<wire::EmptyData, wire::LoadsData> kListLoads{63};

// 64 to 69 are the stores'.
constexpr Method<wire::MoveIndexRequestData, wire::EmptyData> kMoveIndex{70};
constexpr Method<wire::EmptyData, wire::UsagesData> kListUsage{71};
constexpr Method<wire::EmptyData, wire::ServiceStateData> kDescribeService{72};
constexpr Method<wire::GrantData, wire::EmptyData> kChangeGrant{73};

// The owner of what the cluster's key has made.
constexpr Id kKeyOwner{.high = 0, .low = 1};

constexpr uint32_t kMaxWeight = 1000;
constexpr uint8_t kMaxReplicas = 8;
constexpr size_t kMaxBlobsPerRequest = 1024;

// A writer gives back the blobs that it has reserved and not used in this time.
constexpr Duration kReservationTime = 1s;

// These keep the catalog within one message.
constexpr size_t kMaxVersions = 20000;
constexpr size_t kMaxSourceBytes = 512;

constexpr uint32_t kMaxParts = 1024;
constexpr int64_t kForEver = INT64_MAX;  // As the end of a pin.

// A stage renews its upload this often, and one that has been silent for kStageStoppedAfter is
// taken to have stopped.
constexpr Duration kRenewalInterval = 1s;
constexpr Duration kStageStoppedAfter = 5s;

// From then on, or once it is parked, its blobs may go when their room is needed.
constexpr Duration kStageIdleAfter = 120s;

constexpr Duration kTick = 250ms;
constexpr Duration kLongestWatch = 5s;
constexpr Duration kHeartbeatInterval = 500ms;
constexpr Duration kStoreDownAfter = 3s;

// A client counts a version as in use for kUseTime after its last request for it. It reports every
// kUseInterval, and a report is believed for three of those.
constexpr Duration kUseTime = 60s;
constexpr Duration kUseInterval = 5s;

inline Error revoked() {
  return fail(Errc::denied, "the grant has been revoked.\nAsk the cluster's owner for a new one.");
}

inline bool is_running(const wire::UploadStateData& upload) {
  return !upload.is_parked && upload.silent_ms * 1ms < kStageStoppedAfter;
}

inline bool is_pinned(const wire::VersionInfoData& version) {
  return version.pinned_until_unix_s > std::time(nullptr);
}

}  // namespace stokefs::meta_rpc
