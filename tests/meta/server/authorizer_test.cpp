// What the servers refuse a grant's holder who does without the client's own checks.
#include "tests/support/local_cluster.h"

namespace stokefs {
namespace {

struct Tenant {
  explicit Tenant(LocalCluster& of) : cluster(of) {
    must(cluster.ask(meta_rpc::kGrant,
                     {.id = file.credential.self.grant, .reads = {"shared"}, .writes = {"mine"}}));
    blobs.set_addresses(cluster.catalog().stores);
  }

  template <class Request, class Response>
  Result<Response> ask(Method<Request, Response> method, const Request& request) {
    return meta.ask(method, request, 10s);
  }

  Result<Buffer> read(const Id& store, const Id& blob) {
    return cluster.loop->await<Buffer>([&](auto done) {
      blobs.read({{holders_of({store}), blob, 0, 4}}, Lane::demand, Clock::now() + 10s, done);
    });
  }

  LocalCluster& cluster;
  ClusterFile file{cluster.file.meta, cluster.file.credential.narrowed(Id::random(), 0)};
  MetaClient meta{cluster.transports.tcp(), file};
  StoreClient blobs{cluster.transports, meta, file.credential};
};

Result<void> put(LocalCluster& cluster, StoreClient& blobs, const Id& store,
                 const BlobHeader& header) {
  return cluster.loop->await<void>([&](auto done) {
    blobs.write(store, header, {sealed_copy(header.blob, "data")}, Clock::now() + 10s, done);
  });
}

// Of an upload that is under way.
BlobHeader allocated(LocalCluster& cluster, const std::string& name) {
  BlobHeader header{.blob = Id::random(), .length = 4, .upload = Id::random()};
  header.owner =
      must(cluster.ask(meta_rpc::kBeginUpload, {.id = header.upload, .name = name})).dataset;
  must(cluster.ask(meta_rpc::kAllocate,
                   {.upload = header.upload,
                    .blobs = {{.id = header.blob, .stored_bytes = stored_size(4), .length = 4}}}));
  return header;
}

template <class T>
bool is_denied(const Result<T>& outcome) {
  return error_of(outcome).code == Errc::denied;
}

}  // namespace

TEST_CASE("a store holds a grant to its datasets, though it knows other blobs' ids") {
  LocalCluster cluster;
  const Id store = cluster.add_store();
  Tenant tenant(cluster);
  const BlobHeader shared = allocated(cluster, "shared");
  const BlobHeader secret = allocated(cluster, "secret");
  const BlobHeader mine = allocated(cluster, "mine");
  must(put(cluster, cluster.blobs, store, shared));
  must(put(cluster, cluster.blobs, store, secret));
  must(put(cluster, tenant.blobs, store, mine));
  CHECK(text_of(must(tenant.read(store, shared.blob)).bytes()) == "data");
  CHECK(is_denied(tenant.read(store, secret.blob)));

  BlobHeader disguised = mine;
  disguised.blob = shared.blob;
  CHECK(is_denied(put(cluster, tenant.blobs, store, shared)));
  CHECK(is_denied(put(cluster, tenant.blobs, store, disguised)));
  const Id other = cluster.add_store();
  tenant.blobs.set_addresses(cluster.catalog().stores);
  CHECK(is_denied(put(cluster, tenant.blobs, other, mine)));
  disguised.blob = Id::random();
  CHECK_FALSE(put(cluster, tenant.blobs, store, disguised));
}

TEST_CASE("a grant cannot reach another's upload, nor take its id for one of its own") {
  LocalCluster cluster;
  cluster.add_store();
  Tenant tenant(cluster);
  const BlobHeader theirs = allocated(cluster, "shared");
  const Id mine = allocated(cluster, "mine").upload;
  CHECK(is_denied(tenant.ask(meta_rpc::kAbortUpload, {.version = theirs.upload})));
  CHECK(is_denied(tenant.ask(meta_rpc::kRemove, {.versions = {theirs.upload}})));
  CHECK(is_denied(tenant.ask(meta_rpc::kListHeld, {.upload = theirs.upload})));
  CHECK(is_denied(tenant.ask(meta_rpc::kRelease, {.upload = theirs.upload})));
  CHECK(is_denied(tenant.ask(meta_rpc::kPutReceipts, {.receipts = {{.blob = theirs.blob}}})));
  CHECK(is_denied(tenant.ask(meta_rpc::kGetReceipts, {.holder = theirs.upload, .borrower = mine})));
  CHECK(is_denied(tenant.ask(meta_rpc::kBeginUpload, {.id = theirs.upload, .name = "mine"})));
  CHECK(is_denied(tenant.ask(meta_rpc::kHeartbeat, {})));
  CHECK(is_denied(tenant.ask(meta_rpc::kGetAccess, {})));

  scratch::CreateRequestData create;
  create.volume = std::make_unique<scratch::VolumeData>();
  create.volume->name = "shared";
  const Id volume = must(cluster.ask(scratch::kCreateVolume, create)).id;
  CHECK(is_denied(tenant.ask(meta_rpc::kBeginUpload, {.id = volume, .name = "mine"})));
  CHECK(is_denied(tenant.ask(scratch::kJoin, {.id = theirs.upload, .volume = volume})));
}

TEST_CASE("a grant to read a volume changes nothing in it, and cannot use a writer's session") {
  using namespace scratch;
  LocalCluster cluster;
  cluster.add_store();
  Tenant tenant(cluster);
  CreateRequestData create;
  create.volume = std::make_unique<VolumeData>();
  create.volume->name = "shared";
  const Id volume = must(cluster.ask(kCreateVolume, create)).id;
  const SessionData writer{.id = Id::random(), .volume = volume};
  const SessionData reader{.id = Id::random(), .volume = volume};
  must(cluster.ask(kJoin, writer));
  must(tenant.ask(kJoin, reader));
  const auto call = [&](const SessionData& session, uint16_t operation, std::string body) {
    return tenant.ask(
        kCall,
        {.session = session.id, .operation = operation, .serial = 1, .body = std::move(body)});
  };
  const std::string making =
      encode(MakeRequestData{.parent = kRoot, .name = "file", .mode = S_IFREG});
  must(call(reader, kStat.code, encode(PlaceData{.inode = kRoot})));
  CHECK(is_denied(call(reader, kMake.code, making)));
  CHECK(is_denied(call(reader, kOpen.code, encode(OpenRequestData{.truncates = true}))));
  CHECK(is_denied(call(reader, kAllocate.code, encode(wire::AllocateRequestData()))));
  CHECK(is_denied(call(writer, kLeave.code, "")));
  CHECK(
      is_denied(tenant.ask(kJoin, {.id = Id::random(), .volume = volume, .previous = writer.id})));
}

}  // namespace stokefs
