#include "store/store_service.h"

#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

// The ranges of one request, which is answered when the last has been read.
struct PendingRead {
  std::shared_ptr<Exchange> exchange;
  wire::ReadReplyData reply;
  std::vector<Buffer> blocks;
  std::vector<wire::LandingData> landings;
  size_t unfinished = 0;

  void answer() const {
    std::vector<Buffer> rest;
    std::vector<Delivery> deliveries;
    for (size_t i = 0; i < landings.size(); ++i) {
      if (blocks[i].size() > 0) {
        deliveries.push_back({landings[i].address, landings[i].key});
        split_blocks(blocks[i], landings[i].skip, landings[i].length, deliveries.back().parts,
                     rest);
      }
    }
    exchange->reply<wire::ReadReplyData>(reply, landings.empty() ? blocks : rest,
                                         std::move(deliveries));
  }
};

bool landings_fit(const wire::ReadRequestData& request) {
  return std::ranges::equal(
      request.landings, request.ranges, [](const auto& landing, const auto& range) {
        return landing.skip < kBlockBytes && landing.length > 0 &&
               divide_up(uint64_t{landing.skip} + landing.length, kBlockBytes) == range.count;
      });
}

bool is_loopback(const Address& address) {
  return address.host.starts_with("127.") || address.host == "::1";
}

}  // namespace

template <class Request, class Response, class Handler>
void StoreService::serve(Method<Request, Response> method, Handler handler) {
  server_.handle(method, [this, handler](const Request& request, const Buffer& payload,
                                         const std::shared_ptr<Exchange>& exchange) {
    if (request.store == store_) {
      handler(request, payload, exchange);
    } else {
      exchange->refuse(fail(Errc::unavailable, "another store has taken its address"));
    }
  });
}

Result<std::unique_ptr<StoreService>> StoreService::start(Transports& transports,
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
  std::unique_ptr<StoreService> service(
      new StoreService(transports, cluster, options, std::move(lock), identity, std::move(blobs)));
  StoreService& self = *service;
  const uint16_t port = TRY(self.listen(options.network, identity.last_port));
  self.measure_speed(options.max_bytes_per_s);
  self.membership_.start(
      port, {.describe = [&self] { return self.describe(); },
             .on_joined = [&self] { self.scrubber_.start(); },
             .take_inventory = [&self](Action done) { self.inventory_.sweep_now(std::move(done)); },
             .on_task = [&self](const auto& task) { self.repairer_.offer(task); }});
  return service;
}

StoreService::StoreService(Transports& transports, const ClusterFile& cluster,
                           const StoreOptions& options, Fd lock, const StoreIdentity& identity,
                           std::unique_ptr<BlobDirectory> blobs)
    : transports_(transports),
      directory_(options.directory),
      lock_(std::move(lock)),
      store_(identity.store),
      server_(transports.loop(), cluster.key),
      meta_(transports.tcp(), cluster),
      others_(transports, meta_, cluster.key),
      files_(transports.loop(), std::move(blobs), options.max_bytes_per_s),
      membership_(transports.loop(), meta_, files_, directory_, identity),
      checker_(files_, std::bind_front(&Membership::report, &membership_)),
      inventory_(transports.loop(), meta_, files_, checker_, store_, options.delete_unknown),
      scrubber_(transports.loop(), inventory_, checker_, options.scrub_interval),
      repairer_(others_, files_, checker_, std::bind_front(&Membership::report, &membership_)) {
  serve(store_rpc::kPut, std::bind_front(&StoreService::put, this));
  serve(store_rpc::kRead, [this](const auto& request, const Buffer&, const auto& exchange) {
    read(request, exchange);
  });
  serve(store_rpc::kCheck, [this](const auto& request, const Buffer&, const auto& exchange) {
    check(request.blob, exchange);
  });
  serve(store_rpc::kSample,
        [this](const auto&, const Buffer&, const auto& exchange) { sample(exchange); });
}

// Gives the port of its address.
Result<uint16_t> StoreService::listen(const ListenOptions& network, uint16_t last_port) {
  const bool rdma_only = transports_.choice() == TransportChoice::rdma;
  Transport& first = rdma_only ? *TRY(transports_.rdma()) : transports_.tcp();
  const Address bound = TRY(server_.listen(first, network.listen, last_port));
  address_ = TRY(advertised_address(network, bound));
  if (rdma_only && is_loopback(bound)) {
    return fail(Errc::invalid,
                "RDMA cannot reach {}.\nGive --listen the interface or address of an RDMA device.",
                bound.host);
  }
  if (rdma_only) {
    rdma_port_ = address_.port;
  } else if (transports_.choice() == TransportChoice::automatic && !is_loopback(bound) &&
             check_rdma()) {
    const auto rdma = transports_.rdma();
    const auto second =
        rdma ? server_.listen(**rdma, {.host = bound.host}, bound.port) : rdma.error();
    if (second) {
      rdma_port_ = second->port;
    } else {
      log::warning("using TCP alone: {}", second.error().message);
    }
  }
  return bound.port;
}

void StoreService::measure_speed(std::optional<uint64_t> max_bytes_per_s) {
  const auto measured = files_.directory().measure_speed();
  if (!measured) {
    log::warning("cannot measure the disk's speed: {}", measured.error().message);
  }
  speed_bytes_per_s_ = measured ? std::min(*measured, max_bytes_per_s.value_or(*measured))
                                : max_bytes_per_s.value_or(0);
}

Result<wire::HeartbeatData> StoreService::describe() {
  TRY(check_still_locked(lock_, directory_));
  if (checker_.take_news()) {
    inventory_.sweep_soon();  // Blobs seldom go missing alone.
  }
  return wire::HeartbeatData{.address = address_.text(),
                             .host = host_name(),
                             .transport = rdma_port_ != 0 ? "rdma" : "tcp",
                             .used_bytes = files_.directory().used_bytes(),
                             .capacity_bytes = files_.directory().capacity_bytes(),
                             .speed_bytes_per_s = speed_bytes_per_s_,
                             .rdma_port = rdma_port_,
                             .rdma_only = transports_.choice() == TransportChoice::rdma,
                             .unknown_bytes = inventory_.unknown_bytes(),
                             .read_bytes = read_bytes_};
}

void StoreService::put(const wire::PutRequestData& request, const Buffer& sealed,
                       const std::shared_ptr<Exchange>& exchange) {
  files_.write({.blob = request.blob,
                .owner = request.owner,
                .length = request.length,
                .upload = request.upload},
               sealed, [this, exchange](const Result<void>& written) {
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
  if (!request.landings.empty() && !(exchange->can_deliver() && landings_fit(request))) {
    exchange->refuse(fail(Errc::invalid, "landings need RDMA, and must fit their ranges"));
    return;
  }
  exchange->reserve(blocks * kSealedBlockBytes);
  const auto pending =
      std::make_shared<PendingRead>(PendingRead{.exchange = exchange,
                                                .blocks = std::vector<Buffer>(ranges),
                                                .landings = request.landings,
                                                .unfinished = ranges});
  pending->reply.outcomes.resize(ranges);
  for (size_t i = 0; i < ranges; ++i) {
    const wire::BlockRangeData& range = request.ranges[i];
    files_.read(range.blob, range.first, range.count,
                [this, pending, i, range](const Result<Buffer>& sealed) {
                  if (sealed) {
                    pending->blocks[i] = *sealed;
                    read_bytes_ += range.count * kBlockBytes;
                  } else {
                    checker_.suspect(range.blob);
                    pending->reply.outcomes[i] = {
                        .code = static_cast<uint16_t>(sealed.error().code),
                        .message = sealed.error().message};
                  }
                  if (--pending->unfinished == 0) {
                    pending->answer();
                  }
                });
  }
}

void StoreService::check(const Id& blob, const std::shared_ptr<Exchange>& exchange) {
  const std::string context = "the copy on the store at " + address_.text();
  if (repairer_.is_dropping(blob)) {
    exchange->refuse(fail(Errc::conflict, "{} is being dropped", context));
    return;
  }
  checker_.check(blob, false, [exchange, context](const Result<void>& sound) {
    exchange->reply<wire::EmptyData>(
        sound ? Result(wire::EmptyData())
              : fail(Errc::damaged, "{} is damaged: {}", context, sound.error().message));
  });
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

}  // namespace stokefs
