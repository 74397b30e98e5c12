#include "meta/failover/standby_requests.h"

#include "meta/protocol/segment.h"
#include "meta/server/grant_table.h"
#include "meta/server/requests.h"

namespace stokefs {
namespace {

// Whatever stands in the way may be an old state of the database, so only the leader says why.
class StandbyReader {
 public:
  StandbyReader(const Follower& follower, Database& database)
      : follower_(follower), database_(database) {}

  [[nodiscard]] Error redirection() const { return {Errc::not_leader, follower_.leader()}; }

  template <class Response>
  [[nodiscard]] Result<Response> or_redirection(Result<Response> response) const {
    return response && follower_.has_sought_leader_in_vain() ? std::move(response) : redirection();
  }

  [[nodiscard]] Result<wire::ManifestData> manifest(const Id& version, const Peer& peer) const {
    TRY(check_read(version, peer));
    return record<wire::ManifestData>(key_of(Table::manifest, version));
  }

  Result<wire::PlacementsData> segment(const wire::SegmentRequestData& request, const Peer& peer,
                                       Buffer& bytes) const {
    TRY(check_read(request.version, peer));
    const auto stored = TRY(database_.get(key_of(Table::segment, request.version, request.number)));
    if (!stored) {
      return redirection();
    }
    bytes = Buffer::copy_of(bytes_of(*stored));
    const Segment opened = TRY(Segment::open(bytes, request.version, request.number));
    std::vector<Id> blobs;
    blobs.reserve(opened.blob_count());
    for (size_t i = 0; i < opened.blob_count(); ++i) {
      blobs.push_back(opened.blob(i));
    }
    return place(blobs);
  }

  [[nodiscard]] Result<wire::PlacementsData> locate(std::span<const Id> blobs,
                                                    const Peer& peer) const {
    TRY(check_blob_count(blobs.size()));
    TRY(rights_of(peer));
    return place(blobs);
  }

 private:
  template <class Record>
  [[nodiscard]] Result<Record> record(const std::string& key) const {
    auto found = TRY(database_.find<Record>(key));
    return found ? Result<Record>(std::move(*found)) : redirection();
  }

  [[nodiscard]] Result<Rights> rights_of(const Peer& peer) const {
    if (peer.grant.empty()) {
      return Rights();
    }
    return Rights(TRY(record<wire::GrantData>(key_of(Table::grant, peer.grant))));
  }

  [[nodiscard]] Result<void> check_read(const Id& version, const Peer& peer) const {
    const auto info = TRY(record<wire::VersionInfoData>(key_of(Table::version, version)));
    return TRY(rights_of(peer)).check_read(info.name);
  }

  [[nodiscard]] Result<wire::PlacementsData> place(std::span<const Id> blobs) const {
    const BlobTable table(database_);
    wire::PlacementsData placements{.may_be_stale = true};
    for (const Id& blob : blobs) {
      placements.blobs.push_back({.stores = TRY(table.stores_of(blob))});
    }
    return placements;
  }

  const Follower& follower_;
  Database& database_;
};

}  // namespace

void serve_as_standby(RpcServer& server, Follower& follower, Database& database) {
  const StandbyReader reader(follower, database);
  const auto serve = [&server](auto method, auto handler) {
    server.permit(method, [](const auto&, const Peer&) { return Result<void>(); });
    server.handle(method, [handler](const auto& request, const Buffer&, const auto& exchange) {
      handler(request, *exchange);
    });
  };
  server.refuse_others_with([&follower, reader] {
    follower.hasten();
    return reader.redirection();
  });
  serve(meta_rpc::kDescribeService,
        [&follower](const auto&, Exchange& exchange) { exchange.reply(Result(follower.state())); });
  serve(meta_rpc::kGetManifest, [reader](const auto& request, Exchange& exchange) {
    exchange.reply(reader.or_redirection(reader.manifest(request.version, exchange.peer())));
  });
  serve(meta_rpc::kGetSegment, [reader](const auto& request, Exchange& exchange) {
    Buffer bytes;
    const auto placements = reader.or_redirection(reader.segment(request, exchange.peer(), bytes));
    exchange.reply(placements, {bytes});
  });
  serve(meta_rpc::kLocate, [reader](const auto& request, Exchange& exchange) {
    exchange.reply(reader.or_redirection(reader.locate(request.blobs, exchange.peer())));
  });
}

}  // namespace stokefs
