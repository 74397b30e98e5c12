#include "meta/server/authorizer.h"

namespace stokefs {
namespace {

Result<void> check_count(std::span<const Id> versions) {
  return versions.size() > 2 * meta_rpc::kMaxVersions
             ? fail(Errc::invalid, "the request names more versions than there can be")
             : Result<void>();
}

}  // namespace

Result<void> check_id_is_free(const Database& database, const Id& id) {
  for (const Table table : {Table::version, Table::upload, Table::volume, Table::session}) {
    if (TRY(database.get(key_of(table, id)))) {
      return fail(Errc::denied, "the id {} is taken", id.hex());
    }
  }
  return {};
}

template <class Request, class Response, class Check>
void Authorizer::permit(RpcServer& server, Method<Request, Response> method, Check check) {
  server.permit(method, [this, check](Request& request, const Peer& peer) -> Result<void> {
    return check(*TRY(grants_.rights_of(peer.grant)), request);
  });
}

void Authorizer::guard(RpcServer& server) {
  guard_readers(server);
  guard_writers(server);
}

void Authorizer::guard_readers(RpcServer& server) {
  const auto always = [](const Rights&, const auto&) { return Result<void>(); };
  const auto reads_version = [this](const Rights& rights, const auto& request) {
    return check_read(rights, request.version);
  };
  permit(server, meta_rpc::kWatch, always);
  permit(server, meta_rpc::kListUploads, always);
  permit(server, meta_rpc::kListLoads, always);
  permit(server, meta_rpc::kListUsage, always);
  permit(server, meta_rpc::kDescribeService, always);
  permit(server, meta_rpc::kLocate, always);  // Only an index tells a blob's id.
  permit(server, meta_rpc::kGetManifest, reads_version);
  permit(server, meta_rpc::kGetSegment, reads_version);
  permit(server, meta_rpc::kReportPass, reads_version);
  permit(server, meta_rpc::kJoinSwarm, [this](const Rights& rights, const auto& request) {
    return check_read(rights, request.scope);
  });
  permit(server, meta_rpc::kUse, [this](const Rights& rights, auto& report) {
    const std::set<Id> named(report.versions.begin(), report.versions.end());
    report.versions.clear();
    for (const wire::VersionInfoData& version : versions_.published()) {
      if (named.contains(version.id) && rights.may_read(version.name)) {
        report.versions.push_back(version.id);
      }
    }
    return Result<void>();
  });
  permit(server, meta_rpc::kAgree,
         [](const Rights& rights, const auto& request) { return rights.check_read(request.name); });
}

void Authorizer::guard_writers(RpcServer& server) {
  const auto writes_version = [this](const Rights& rights, const auto& request) {
    return check_write(rights, request.version);
  };
  const auto writes_upload = [this](const Rights& rights, const auto& request) {
    return check_write(rights, request.upload);
  };
  const auto begins = [this](const Rights& rights, const wire::UploadData& upload) -> Result<void> {
    TRY(rights.check_write(upload.name));
    return versions_.is_uploading(upload.id) ? check_write(rights, upload.id)
                                             : check_id_is_free(database_, upload.id);
  };
  permit(server, meta_rpc::kCheckUpload, begins);
  permit(server, meta_rpc::kBeginUpload, begins);
  permit(server, meta_rpc::kRenewUpload, writes_version);
  permit(server, meta_rpc::kAllocate, writes_upload);
  permit(server, meta_rpc::kPutSegment, writes_version);
  permit(server, meta_rpc::kPublish, [this](const Rights& rights, auto& request) {
    for (wire::BackingData& backing : request.backing) {
      backing.grant = rights.record.id;
    }
    return check_write(rights, request.upload);
  });
  permit(server, meta_rpc::kAbortUpload, writes_version);
  permit(server, meta_rpc::kListHeld, writes_upload);
  permit(server, meta_rpc::kRelease, writes_upload);
  permit(server, meta_rpc::kPutMembers, writes_upload);
  permit(server, meta_rpc::kGetMembers, writes_upload);
  permit(server, meta_rpc::kPutRecipes, writes_upload);
  permit(server, meta_rpc::kReportLoader, writes_version);
  permit(server, meta_rpc::kWitness, writes_version);
  permit(server, meta_rpc::kCommitLoaded, writes_version);
  permit(server, meta_rpc::kKeep, writes_version);
  permit(server, meta_rpc::kPin, writes_version);
  permit(server, meta_rpc::kGetReceipts, std::bind_front(&Authorizer::check_sharing, this));
  permit(server, meta_rpc::kPutReceipts,
         [this](const Rights& rights, const auto& request) -> Result<void> {
           for (const wire::ReceiptData& receipt : request.receipts) {
             const auto record = TRY(blobs_.find(receipt.blob));
             if (record) {
               TRY(check_owner(rights, record->owner));
             }
           }
           return {};
         });
  permit(server, meta_rpc::kRemove,
         [this](const Rights& rights, const auto& request) -> Result<void> {
           TRY(check_count(request.versions));
           for (const Id& version : request.versions) {
             TRY(check_write(rights, version));
           }
           return {};
         });
  permit(server, meta_rpc::kMakeRoom, [](const Rights& rights, auto& request) -> Result<void> {
    TRY(check_count(request.spared));
    return rights.record.writes.empty() ? fail(Errc::denied, "the grant allows only reading")
                                        : Result<void>();
  });
}

bool Authorizer::may_read(const Peer& peer, const Id& version) const {
  const auto rights = grants_.rights_of(peer.grant);
  return rights && check_read(**rights, version);
}

std::string Authorizer::name_of(const Id& id) const {
  if (versions_.is_uploading(id)) {
    return versions_.leases().all().at(id).upload.name;
  }
  if (const auto volume = volumes_.all().find(id); volume != volumes_.all().end()) {
    return volume->second.record.name;
  }
  const wire::VersionInfoData* version = versions_.find(id);
  return version == nullptr ? "" : version->name;
}

Result<void> Authorizer::check_read(const Rights& rights, const Id& id) const {
  const std::string name = name_of(id);
  return name.empty() ? Result<void>() : rights.check_read(name);
}

Result<void> Authorizer::check_write(const Rights& rights, const Id& id) const {
  const std::string name = name_of(id);
  return name.empty() ? Result<void>() : rights.check_write(name);
}

Result<void> Authorizer::check_owner(const Rights& rights, const Id& owner) const {
  for (const auto* names : {&rights.datasets, &versions_.dataset_names()}) {
    if (const auto dataset = names->find(owner); dataset != names->end()) {
      return rights.check_write(dataset->second);
    }
  }
  const auto volume = volumes_.all().find(owner);
  if (volume == volumes_.all().end()) {
    return fail(Errc::denied, "the grant does not allow changing that blob");
  }
  return rights.check_write(volume->second.record.name);
}

Result<void> Authorizer::check_sharing(const Rights& rights,
                                       wire::ReceiptsRequestData& request) const {
  const std::string name = name_of(request.holder);
  if (name.empty()) {
    request.holder = {};
  }
  const std::string borrower = name_of(request.borrower);
  if (!name.empty() && !borrower.empty() && name != borrower) {
    return fail(Errc::denied, "datasets do not share blobs with each other");
  }
  TRY(check_write(rights, request.borrower));
  return check_write(rights, request.holder);
}

// So a grant can neither replace a recorded blob, nor plant a false copy of one.
Result<void> Authorizer::check_put(const wire::PutCheckData& put) const {
  const Rights& rights = *TRY(grants_.rights_of(put.grant));
  const auto record = TRY(blobs_.find(put.blob));
  if (!record) {
    return fail(Errc::stale, "the blob's upload has been given up");
  }
  TRY(check_owner(rights, record->owner));
  if (record->owner != put.owner || record->upload != put.upload || record->length != put.length ||
      !contains(record->stores, put.store) ||
      !(record->is_pending || versions_.is_uploading(record->upload))) {
    return fail(Errc::denied, "blob {} is not due to be written there", put.blob.hex());
  }
  return {};
}

Result<wire::CatalogData> Authorizer::shown(wire::CatalogData catalog, const Peer& peer) const {
  const Rights& rights = *TRY(grants_.rights_of(peer.grant));
  std::set<Id> hidden;
  std::erase_if(catalog.versions, [&](const auto& version) {
    return !rights.may_read(version.name) && hidden.insert(version.id).second;
  });
  std::erase_if(catalog.in_use, [&](const Id& version) { return hidden.contains(version); });
  std::erase_if(catalog.ailing,
                [&](const auto& each) { return !check_read(rights, each.version); });
  return catalog;
}

Result<wire::UploadsData> Authorizer::shown(wire::UploadsData uploads, const Peer& peer) const {
  const Rights& rights = *TRY(grants_.rights_of(peer.grant));
  std::erase_if(uploads.uploads, [&](const auto& each) { return !rights.may_write(each.name); });
  return uploads;
}

}  // namespace stokefs
