#include "store/store_client.h"

namespace stokefs {
namespace {

wire::BlockRangeData blocks_of(const BlobRange& range) {
  return {.blob = range.blob,
          .first = static_cast<uint32_t>(range.offset / kBlockBytes),
          .count = static_cast<uint32_t>(
              divide_up((range.offset % kBlockBytes) + range.length, kBlockBytes))};
}

}  // namespace

struct StoreClient::PendingRead {
  std::vector<BlobRange> ranges;
  std::vector<size_t> starts;  // Of each range in the result.
  size_t total_bytes = 0;
  Buffer result;  // Made at the first reply, so that a read that waits holds no memory.
  size_t unanswered = 0;
  Callback<Buffer> done;  // Empty once it has been called.
};

void StoreClient::set_addresses(const std::vector<wire::StoreInfoData>& stores) {
  for (const wire::StoreInfoData& info : stores) {
    Store& store = stores_[info.id];
    if (std::exchange(store.address, info.address) == info.address) {
      continue;
    }
    for (const auto& lane : store.lanes) {
      if (lane) {
        lane->reconnect();
      }
    }
  }
}

RpcClient& StoreClient::connection(const Id& store, Lane lane) {
  Store& known = stores_[store];
  auto& client = known.lanes.at(static_cast<size_t>(lane));
  if (!client) {
    client =
        std::make_unique<RpcClient>(transport_, key_, "the store", [&known]() -> Result<Address> {
          if (known.address.empty()) {
            return fail(Errc::unavailable, "it has no address");
          }
          return Address::parse(known.address);
        });
  }
  return *client;
}

void StoreClient::read(std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
                       Callback<Buffer> done) {
  STOKEFS_CHECK(!ranges.empty());
  const auto read = std::make_shared<PendingRead>(
      PendingRead{.ranges = std::move(ranges), .done = std::move(done)});
  struct Group {
    std::vector<size_t> members;
    size_t blocks = 0;
  };
  std::map<Id, Group> groups;
  for (size_t i = 0; i < read->ranges.size(); ++i) {
    const BlobRange& range = read->ranges[i];
    read->starts.push_back(read->total_bytes);
    read->total_bytes += range.length;
    Group& group = groups[range.store];
    const size_t blocks = blocks_of(range).count;
    if (!group.members.empty() && (group.members.size() == store_rpc::kMaxRangesPerRead ||
                                   group.blocks + blocks > store_rpc::kMaxBlocksPerRead)) {
      request(read, std::exchange(group, {}).members, lane, deadline);
    }
    group.members.push_back(i);
    group.blocks += blocks;
  }
  for (auto& [store, group] : groups) {
    request(read, std::move(group.members), lane, deadline);
  }
}

void StoreClient::request(const std::shared_ptr<PendingRead>& read, std::vector<size_t> members,
                          Lane lane, Deadline deadline) {
  wire::ReadRequestData request{.store = read->ranges[members.front()].store};
  for (const size_t member : members) {
    request.ranges.push_back(blocks_of(read->ranges[member]));
  }
  ++read->unanswered;
  connection(request.store, lane)
      .call(store_rpc::kRead, request, deadline,
            [this, read, members = std::move(members)](const auto& reply) {
              if (!read->done) {
                return;
              }
              if (const auto taken = reply ? take(*read, members, *reply) : reply.error(); !taken) {
                std::exchange(read->done, nullptr)(taken.error());
              } else if (--read->unanswered == 0) {
                std::exchange(read->done, nullptr)(std::move(read->result));
              }
            });
}

Result<void> StoreClient::take(PendingRead& read, const std::vector<size_t>& members,
                               const Reply<wire::ReadReplyData>& reply) {
  const auto where = [&] {
    return "the store at " + stores_[read.ranges[members.front()].store].address;
  };
  const auto malformed = [&] { return fail(Errc::damaged, "{} sent a malformed reply", where()); };
  if (reply.body.outcomes.size() != members.size()) {
    return malformed();
  }
  // One reply that brings everything is unsealed where it lies.
  if (read.result.size() == 0) {
    read.result = members.size() == read.ranges.size() && reply.payload.size() >= read.total_bytes
                      ? reply.payload.slice(0, read.total_bytes)
                      : Buffer(read.total_bytes);
  }
  Bytes rest = reply.payload.bytes();
  for (size_t i = 0; i < members.size(); ++i) {
    const BlobRange& range = read.ranges[members[i]];
    if (const wire::FailureData& outcome = reply.body.outcomes[i]; outcome.code != 0) {
      const bool missing = outcome.code == static_cast<uint16_t>(Errc::not_found);
      return fail(missing ? Errc::not_found : Errc::damaged, "{} cannot read blob {}: {}", where(),
                  range.blob.hex(), missing ? "it is missing" : outcome.message);
    }
    const size_t sealed_bytes = blocks_of(range).count * kSealedBlockBytes;
    if (rest.size() < sealed_bytes) {
      return malformed();
    }
    const MutableBytes into = read.result.bytes().subspan(read.starts[members[i]], range.length);
    if (auto checked = unseal_blocks(range.blob, range.offset, rest.first(sealed_bytes), into);
        !checked) {
      return checked.error().within(where());
    }
    rest = rest.subspan(sealed_bytes);
    bytes_fetched_ += range.length;
  }
  return {};
}

void StoreClient::write(const Id& store, const BlobHeader& header, const Buffer& sealed,
                        Deadline deadline, Callback<void> done) {
  connection(store, Lane::bulk)
      .call(store_rpc::kPut,
            {.store = store, .blob = header.blob, .owner = header.owner, .length = header.length},
            deadline,
            [done = std::move(done)](const auto& reply) {
              done(reply ? Result<void>() : reply.error());
            },
            {sealed});
}

void StoreClient::probe(const Id& store, Deadline deadline, Callback<bool> done) {
  connection(store, Lane::demand)
      .call(store_rpc::kSample, {.store = store}, deadline,
            [this, store, deadline, done = std::move(done)](const auto& reply) {
              if (!reply) {
                done(reply.error());
              } else if (reply->body.blob.empty()) {
                done(false);
              } else {
                read({{.store = store, .blob = reply->body.blob, .length = 1}}, Lane::demand,
                     deadline, [done](const Result<Buffer>& byte) {
                       done(byte ? Result<bool>(true) : byte.error());
                     });
              }
            });
}

}  // namespace stokefs
