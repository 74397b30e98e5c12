#include "store/store_service.h"

#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kHeartbeatPatience = 2s;

// The ranges of one request, which is answered when the last has been read.
struct PendingRead {
  std::shared_ptr<Exchange> exchange;
  wire::ReadReplyData reply;
  std::vector<Buffer> blocks;
  size_t unfinished = 0;
};

}  // namespace

Result<std::unique_ptr<StoreService>> StoreService::start(Transport& transport,
                                                          const ClusterFile& cluster,
                                                          const StoreOptions& options) {
  Fd lock = TRY(lock_directory(options.directory));
  const StoreIdentity identity = TRY(StoreIdentity::load(options.directory));
  auto blobs = TRY(BlobDirectory::open(options.directory, options.capacity));
  if (blobs->capacity_bytes() <= blobs->used_bytes()) {
    log::warning(
        "{} has no room for new data; without --capacity a store leaves a tenth of its "
        "disk free",
        quote(options.directory.native()));
  }
  std::unique_ptr<StoreService> service(new StoreService(
      transport, cluster, options.directory, std::move(lock), identity, std::move(blobs)));
  const Address bound = TRY(service->server_.listen(options.network.listen, identity.last_port));
  service->address_ = TRY(advertised_address(options.network, bound));
  if (std::exchange(service->identity_.last_port, bound.port) != bound.port) {
    // On a full disk the store must still start, to serve reads and to delete.
    if (const auto saved = service->identity_.save(options.directory); !saved) {
      log::warning("{}", saved.error().message);
    }
  }
  service->beat();
  return service;
}

StoreService::StoreService(Transport& transport, const ClusterFile& cluster, Path directory,
                           Fd lock, const StoreIdentity& identity,
                           std::unique_ptr<BlobDirectory> blobs)
    : transport_(transport),
      directory_(std::move(directory)),
      lock_(std::move(lock)),
      identity_(identity),
      server_(transport, cluster.key),
      meta_(transport, cluster),
      files_(transport.loop(), std::move(blobs)),
      next_beat_(transport.loop()) {
  server_.handle(store_rpc::kPut,
                 [this](const auto& request, const Buffer& sealed, const auto& exchange) {
                   if (is_mine(request.store, *exchange)) {
                     put(request, sealed, exchange);
                   }
                 });
  server_.handle(store_rpc::kRead,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (is_mine(request.store, *exchange)) {
                     read(request, exchange);
                   }
                 });
  server_.handle(store_rpc::kSample,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (is_mine(request.store, *exchange)) {
                     sample(exchange);
                   }
                 });
}

bool StoreService::is_mine(const Id& store, Exchange& exchange) const {
  if (store != identity_.store) {
    exchange.refuse(fail(Errc::unavailable, "another store has taken its address"));
  }
  return store == identity_.store;
}

void StoreService::put(const wire::PutRequestData& request, const Buffer& sealed,
                       const std::shared_ptr<Exchange>& exchange) {
  files_.write({.blob = request.blob, .owner = request.owner, .length = request.length}, sealed,
               [this, exchange](const Result<void>& written) {
                 if (written) {
                   exchange->reply<wire::EmptyData>(wire::EmptyData());
                   return;
                 }
                 log::warning("cannot write a blob: {}", written.error().message);
                 exchange->refuse(
                     written.error().within("the store at " + address_.text() + " cannot write"));
               });
}

void StoreService::read(const wire::ReadRequestData& request,
                        const std::shared_ptr<Exchange>& exchange) {
  const size_t ranges = request.ranges.size();
  uint64_t blocks = 0;
  for (const wire::BlockRangeData& range : request.ranges) {
    blocks += range.count;
  }
  if (ranges == 0 || ranges > store_rpc::kMaxRangesPerRead ||
      blocks > store_rpc::kMaxBlocksPerRead) {
    exchange->refuse(fail(Errc::invalid, "a read must have 1 to {} ranges and at most {} blocks",
                          store_rpc::kMaxRangesPerRead, store_rpc::kMaxBlocksPerRead));
    return;
  }
  exchange->reserve(blocks * kSealedBlockBytes);
  const auto pending = std::make_shared<PendingRead>(PendingRead{
      .exchange = exchange, .blocks = std::vector<Buffer>(ranges), .unfinished = ranges});
  pending->reply.outcomes.resize(ranges);
  for (size_t i = 0; i < ranges; ++i) {
    const wire::BlockRangeData& range = request.ranges[i];
    files_.read(range.blob, range.first, range.count, [pending, i](const Result<Buffer>& sealed) {
      if (sealed) {
        pending->blocks[i] = *sealed;
      } else {
        pending->reply.outcomes[i] = {.code = static_cast<uint16_t>(sealed.error().code),
                                      .message = sealed.error().message};
      }
      if (--pending->unfinished == 0) {
        pending->exchange->reply<wire::ReadReplyData>(pending->reply, pending->blocks);
      }
    });
  }
}

void StoreService::sample(const std::shared_ptr<Exchange>& exchange) {
  files_.any_blob([exchange](const Result<Id>& blob) {
    if (blob) {
      exchange->reply<wire::SampleData>(wire::SampleData{.blob = *blob});
    } else {
      exchange->refuse(blob.error());
    }
  });
}

void StoreService::beat() {
  if (const auto locked = check_still_locked(lock_, directory_); !locked) {
    failure_ = locked.error();
    return;
  }
  const wire::HeartbeatData heartbeat{.store = identity_.store,
                                      .cluster = identity_.cluster,
                                      .address = address_.text(),
                                      .host = host_name(),
                                      .transport = std::string(transport_.name()),
                                      .used_bytes = files_.directory().used_bytes(),
                                      .capacity_bytes = files_.directory().capacity_bytes(),
                                      // An unheard report is made up for by a repeated order.
                                      .deleted = std::exchange(deleted_, {})};
  meta_.call(meta_rpc::kHeartbeat, heartbeat, Clock::now() + kHeartbeatPatience,
             [this](const Result<Reply<wire::OrdersData>>& reply) {
               next_beat_.start(deleted_.empty() ? meta_rpc::kHeartbeatInterval : 0s,
                                [this] { beat(); });
               if (const auto obeyed = reply ? obey(reply->body) : reply.error(); !obeyed) {
                 report_trouble(obeyed.error());
               }
             });
}

Result<void> StoreService::obey(const wire::OrdersData& orders) {
  if (identity_.cluster.empty()) {
    StoreIdentity joined = identity_;
    joined.cluster = orders.cluster;
    TRY(joined.save(directory_));
    identity_ = joined;
    next_beat_.start(0s, [this] { beat(); });
    return {};
  }
  if (!std::exchange(joined_, true) || !trouble_.empty()) {
    log::info("joined the cluster, serving {} at {}", quote(directory_.native()), address_.text());
    trouble_.clear();
  }
  if (orders.cluster != identity_.cluster || orders.doomed.empty() ||
      std::exchange(deleting_, true)) {
    return {};
  }
  files_.remove(orders.doomed, [this, doomed = orders.doomed](const Result<void>& removed) {
    deleting_ = false;
    if (!removed) {
      log::error("{}", removed.error().message);
      return;
    }
    deleted_ = doomed;
    if (next_beat_.running()) {
      next_beat_.start(0s, [this] { beat(); });
    }
  });
  return {};
}

void StoreService::report_trouble(const Error& error) {
  if (!joined_ && error.code != Errc::timed_out) {
    failure_ = error.within(fmt::format("the store in {} cannot join", quote(directory_.native())));
  } else if (std::exchange(trouble_, error.message) != error.message) {
    log::warning("{}; still trying", error.message);
  }
}

}  // namespace stokefs
