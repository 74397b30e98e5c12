#include "client/peer/protocol.h"
#include "meta/database/records_generated.h"
#include "meta/protocol/protocol.h"
#include "meta/protocol/volume_protocol.h"
#include "store/protocol/protocol.h"
#include "tests/fuzz/fuzz.h"
#include "transport/common/codec.h"

namespace stokefs {
namespace {

template <class... Data>
void decode_as_each(const std::string& encoded) {
  (void(decode<Data>(encoded)), ...);
}

void decode_all(const std::string& encoded) {
  using namespace wire;
  decode_as_each<AccountData, AllocateRequestData, BlobRecordData, CatalogData, ClusterRecordData,
                 DoomedRecordData, HeartbeatData, LeaseData, ManifestData, NameRecordData,
                 OrdersData, PlacementsData, PublishedData, PublishRequestData, PutRequestData,
                 ReadReplyData, ReadRequestData, RemoveRequestData, SampleData, SampleRequestData,
                 SegmentRequestData, StoreInfoData, UploadData, UseRequestData, VersionInfoData,
                 VersionRequestData, WatchRequestData>(encoded);
  decode_as_each<BackupPageData, BackupRequestData, CheckRequestData, InventoryData,
                 InventoryReplyData, LocateRequestData, OrphansData, RetirementData,
                 RetireRequestData>(encoded);
  decode_as_each<AbortRequestData, KeepRequestData, MemberPageData, PinRequestData, ReceiptsData,
                 ReceiptsRequestData, ReleaseRequestData, RoomData, RoomRequestData,
                 UploadReportData, UploadsData, UploadsRequestData>(encoded);
  decode_as_each<BlocksRequestData, MembersData, PeerSegmentRequestData, SwarmRequestData>(encoded);
  using namespace scratch;
  decode_as_each<CallData, CommitRequestData, CreateRequestData, ListingData, LockReplyData,
                 MapData, MirrorsData, OutcomeData, SetRequestData, VolumesData>(encoded);
  std::ignore = decode_error(encoded);
}

}  // namespace

void fuzz(Bytes input) {
  // Its vector of numbers can come to lie off their alignment.
  std::string renewal = encode(scratch::RenewalData{.open = {1, 1, 1}, .mappable = {1}});
  mutate({reinterpret_cast<uint8_t*>(renewal.data()), renewal.size()}, few(input));
  std::ignore = decode<scratch::RenewalData>(renewal);
  decode_all(std::string(text_of(input)));
  std::string catalog = encode(wire::CatalogData{.versions = {{.name = "set", .source = "/a"}},
                                                 .stores = {{.address = "host:1"}},
                                                 .in_use = {{1, 2}}});
  mutate({reinterpret_cast<uint8_t*>(catalog.data()), catalog.size()}, few(input));
  decode_all(catalog);
}

}  // namespace stokefs
