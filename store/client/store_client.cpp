#include "store/client/store_client.h"

#include <algorithm>
#include <cstring>

#include "store/client/gather.h"

namespace stokefs {
namespace {

constexpr uint64_t kMaxBreadth = 16;

auto outcome_to(Callback<void> done) {
  return
      [done = std::move(done)](const auto& reply) { done(reply ? Result<void>() : reply.error()); };
}

}  // namespace

StoreClient::StoreClient(Transports& transports, MetaClient& meta, Credential credential)
    : transports_(transports),
      credential_(std::move(credential)),
      reader_(transports.loop(), meta, std::bind_front(&StoreClient::link, this)) {}

StoreLink& StoreClient::link(const Id& store) {
  return links_.try_emplace(store, transports_, credential_, store).first->second;
}

void StoreClient::set_addresses(const std::vector<wire::StoreInfoData>& stores) {
  for (auto& [id, each] : links_) {
    if (std::ranges::find(stores, id, &wire::StoreInfoData::id) == stores.end()) {
      wire::StoreInfoData gone = each.info();
      gone.up = false;
      each.update(gone);
    }
  }
  uint64_t total = 0;
  uint64_t slowest = UINT64_MAX;
  for (const wire::StoreInfoData& info : stores) {
    link(info.id).update(info);
    if (info.up && info.speed_bytes_per_s > 0) {
      total += info.speed_bytes_per_s;
      slowest = std::min(slowest, info.speed_bytes_per_s);
    }
  }
  breadth_ = std::clamp<uint64_t>(total / slowest, 1, kMaxBreadth);
}

std::string_view StoreClient::transport() {
  bool on_tcp = false;
  bool on_rdma = false;
  for (auto& [store, each] : links_) {
    if (each.info().up) {
      (each.uses_rdma() ? on_rdma : on_tcp) = true;
    }
  }
  if (!on_rdma) {
    return "tcp";
  }
  return on_tcp ? "rdma+tcp" : "rdma";
}

void StoreClient::read(std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
                       Callback<Buffer> done, const SharedProofs& proofs) {
  if (std::ranges::any_of(ranges, &BlobRange::is_hole)) {
    read_around_holes(ranges, lane, deadline, std::move(done), proofs);
    return;
  }
  gather_if_worthwhile(ranges, done);
  reader_.read(std::move(ranges), lane, deadline, std::move(done), proofs);
}

void StoreClient::read_around_holes(const std::vector<BlobRange>& ranges, Lane lane,
                                    Deadline deadline, Callback<Buffer> done,
                                    const SharedProofs& proofs) {
  const auto spread = [ranges, done = std::move(done)](const Result<Buffer>& stored) {
    if (!stored) {
      done(stored);
      return;
    }
    size_t bytes = 0;
    for (const BlobRange& range : ranges) {
      bytes += range.length;
    }
    const Buffer all(bytes);
    Bytes from = stored->bytes();
    MutableBytes into = all.bytes();
    for (const BlobRange& range : ranges) {
      if (range.is_hole()) {
        std::memset(into.data(), 0, range.length);  // A sanitizer would check a loop by the byte.
      } else {
        copy_bytes(from.first(range.length), into);
        from = from.subspan(range.length);
      }
      into = into.subspan(range.length);
    }
    done(all);
  };
  std::vector<BlobRange> stored = ranges;
  std::erase_if(stored, std::mem_fn(&BlobRange::is_hole));
  if (stored.empty()) {
    transports_.loop().post(lifetime_.guard([spread] { spread(Buffer()); }));
  } else {
    read(std::move(stored), lane, deadline, spread, proofs);
  }
}

void StoreClient::write(const Id& store, const BlobHeader& header,
                        const std::vector<Buffer>& sealed, Deadline deadline, Callback<void> done) {
  link(store).call(Lane::bulk, store_rpc::kPut,
                   {.store = store,
                    .blob = header.blob,
                    .owner = header.owner,
                    .length = header.length,
                    .upload = header.upload},
                   header.length, deadline, outcome_to(std::move(done)), sealed);
}

void StoreClient::check(const Id& store, const Id& blob, Deadline deadline, Callback<void> done) {
  link(store).call(Lane::bulk, store_rpc::kCheck, {.store = store, .blob = blob}, 0, deadline,
                   outcome_to(std::move(done)));
}

void StoreClient::probe(const Id& store, Deadline deadline, Callback<bool> done) {
  const auto read_byte = [this, store, deadline, done](const Id& blob) {
    link(store).call(Lane::demand, store_rpc::kRead,
                     {.store = store, .ranges = {{.blob = blob, .count = 1}}}, 0, deadline,
                     [blob, done](const Result<Reply<wire::ReadReplyData>>& reply) {
                       done([&]() -> Result<bool> {
                         const auto answer = TRY(Result(reply));
                         const Buffer& sealed = answer.payload;
                         const auto& body = answer.body;
                         if (sealed.size() != kSealedBlockBytes) {
                           return fail(Errc::damaged, "it cannot read blob {}: {}", blob.hex(),
                                       body.outcomes.empty() ? "" : body.outcomes.front().message);
                         }
                         TRY(check_blocks(blob, 0, sealed.bytes()));
                         return true;
                       }());
                     });
  };
  link(store).call(Lane::demand, store_rpc::kSample, {.store = store}, 0, deadline,
                   [read_byte, done = std::move(done)](const auto& reply) {
                     if (reply && !reply->body.blob.empty()) {
                       read_byte(reply->body.blob);
                     } else {
                       done(reply ? Result<bool>(false) : reply.error());
                     }
                   });
}

}  // namespace stokefs
