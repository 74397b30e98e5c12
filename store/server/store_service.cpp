#include "store/server/store_service.h"

#include <fmt/ranges.h>

#include "core/ageing.h"
#include "core/dir_lock.h"
#include "core/log.h"
#include "core/text.h"
#include "transport/rdma/devices.h"

namespace stokefs {
namespace {

constexpr size_t kSigningThreads = 8;
constexpr Duration kRdmaListingInterval = 30s;  // A card may come up after the store.

// The ranges of one request, which is answered when the last has been read.
struct PendingRead {
  std::shared_ptr<Exchange> exchange;
  wire::ReadReplyData reply;
  std::vector<Buffer> blocks;
  std::vector<wire::LandingData> landings;
  std::vector<wire::BlockRangeData> to_prove;  // None, or all of the ranges.
  size_t unfinished = 0;
  Deadline began = Clock::now();
  std::optional<Error> to_repeat;

  void note(size_t range, const Error& error) {
    reply.outcomes[range] = {.code = static_cast<uint16_t>(error.code), .message = error.message};
    if (error.code == Errc::unavailable) {
      to_repeat = error;
    }
  }

  // Blocks.
  Result<void> prove(const Signer& signer) {
    for (size_t i = 0; i < to_prove.size(); ++i) {
      prove_blocks(signer, to_prove[i].blob, to_prove[i].first, blocks[i].bytes(), reply.proofs);
    }
    return {};
  }

  void answer() const {
    if (to_repeat) {
      exchange->refuse(*to_repeat);
      return;
    }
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

Credential for_repair(Credential credential) {
  credential.self = {.job = "repair", .is_background = true};
  return credential;
}

bool is_loopback(const Address& address) {
  return address.host.starts_with("127.") || address.host == "::1";
}

}  // namespace

template <class Request, class Response, class Handler>
void StoreService::serve(Method<Request, Response> method, Handler handler) {
  server_.permit(method, [](const Request&, const Peer&) { return Result<void>(); });
  server_.handle(method, [this, handler](Request request, const Buffer& payload,
                                         const std::shared_ptr<Exchange>& exchange) {
    if (request.store != store_) {
      exchange->refuse(fail(Errc::unavailable, "another store has taken its address"));
    } else if (exchange->peer().grant.empty()) {
      handler(request, payload, exchange);
    } else {
      access_.check_read(
          exchange->peer().grant, {},
          [handler, request = std::move(request), payload, exchange](const Result<void>& stands) {
            stands ? handler(request, payload, exchange) : exchange->refuse(stands.error());
          });
    }
  });
}

Result<std::unique_ptr<StoreService>> StoreService::start(Transports& transports,
                                                          const ClusterFile& cluster,
                                                          const StoreOptions& options) {
  if (!cluster.credential.self.grant.empty()) {
    return fail(Errc::denied,
                "a store cannot run on a grant.\n"
                "Give it the cluster.toml that the metadata service wrote.");
  }
  Fd lock = TRY(lock_directory(options.directory));
  const StoreIdentity identity = TRY(StoreIdentity::load(options.directory));
  exempt_from_ageing(options.directory / kIdentityName);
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
             .on_task = [&self](const auto& task) { self.repairer_.offer(task); },
             .on_access = [&self](const Id& revision) { self.access_.hear(revision); }});
  return service;
}

StoreService::StoreService(Transports& transports, const ClusterFile& cluster,
                           const StoreOptions& options, Fd lock, const StoreIdentity& identity,
                           std::unique_ptr<BlobDirectory> blobs)
    : transports_(transports),
      directory_(options.directory),
      lock_(std::move(lock)),
      hold_(hold_against_ageing(directory_)),
      store_(identity.store),
      server_(transports.loop(), cluster.credential),
      meta_(transports.tcp(), cluster),
      access_(meta_),
      others_(transports, meta_, for_repair(cluster.credential)),
      files_(transports.loop(), std::move(blobs), options.max_bytes_per_s),
      membership_(transports.loop(), meta_, files_, directory_, identity),
      checker_(files_, std::bind_front(&Membership::report, &membership_)),
      inventory_(transports.loop(), meta_, files_, checker_, store_, options.delete_unknown),
      scrubber_(transports.loop(), inventory_, checker_, options.scrub_interval),
      repairer_(others_, files_, checker_, std::bind_front(&Membership::report, &membership_)),
      signer_(cluster.credential.key),
      signers_(transports.loop(), kSigningThreads) {
  server_.spread_over(transports.loops());
  if (options.lends_pages) {
    server_.lend_pages();
  }
  serve(store_rpc::kPut, std::bind_front(&StoreService::put, this));
  serve(store_rpc::kRead, [this](const auto& request, const Buffer&, const auto& exchange) {
    read(request, exchange);
  });
  serve(store_rpc::kCheck, [this](const auto& request, const Buffer&, const auto& exchange) {
    check(request.blob, exchange);
  });
  serve(store_rpc::kSample,
        [this](const auto&, const Buffer&, const auto& exchange) { sample(exchange); });
  serve(store_rpc::kActivity, [this](const auto&, const Buffer&, const auto& exchange) {
    exchange->reply(Result(wire::ActivityData{.jobs = jobs_.list(exchange->peer().grant),
                                              .read_bytes = read_bytes_,
                                              .written_bytes = written_bytes_,
                                              .queued_bytes = files_.queued_bytes()}));
  });
}

// Gives the port of its address.
Result<uint16_t> StoreService::listen(const ListenOptions& network, uint16_t last_port) {
  const bool rdma_only = transports_.choice() == TransportChoice::rdma;
  Transport& first = rdma_only ? *TRY(transports_.rdma()) : transports_.tcp();
  const Address bound = TRY(server_.listen(first, network.listen, last_port));
  address_ = TRY(advertised_address(network, bound));
  bound_host_ = bound.host;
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

// The address that it advertises is often the management network's, which no RDMA device has.
void StoreService::list_rdma_hosts() {
  const bool is_wildcard = bound_host_ == "0.0.0.0" || bound_host_ == "::";
  if (rdma_port_ == 0 || !is_wildcard || Clock::now() < next_rdma_listing_) {
    return;
  }
  const bool is_first = next_rdma_listing_ == Deadline();
  next_rdma_listing_ = Clock::now() + kRdmaListingInterval;
  const auto devices = rdma::list_devices();
  std::vector<std::string> hosts;
  if (devices) {
    hosts = rdma::usable_hosts(*devices, bound_host_ == "::");
  }
  if (std::exchange(rdma_hosts_, hosts) == hosts && !is_first) {
    return;
  }
  if (hosts.empty()) {
    log::warning("no RDMA device can take connections; stokefs doctor says why");
  } else {
    log::info("offering RDMA at {}", fmt::format("{}", fmt::join(hosts, ", ")));
  }
}

void StoreService::measure_speed(std::optional<uint64_t> max_bytes_per_s) {
  const auto measured = files_.directory().measure_speed();
  if (!measured) {
    log::warning("cannot measure the disk's speed: {}", measured.error().message);
  }
  speed_bytes_per_s_ = measured ? std::min(*measured, max_bytes_per_s.value_or(*measured))
                                : max_bytes_per_s.value_or(0);
  files_.set_speed(speed_bytes_per_s_);
}

Metrics StoreService::metrics() const {
  Metrics metrics{.health = membership_.health()};
  server_.describe(metrics);
  metrics.gauge("store_used_bytes", "What it holds", files_.directory().used_bytes());
  metrics.gauge("store_capacity_bytes", "What it may hold", files_.directory().capacity_bytes());
  metrics.gauge("store_queued_bytes", "Reads and writes that wait for their turn",
                files_.queued_bytes());
  metrics.counter("store_read_bytes_total", "File data served", read_bytes_);
  metrics.counter("store_written_bytes_total", "File data taken from clients", written_bytes_);
  metrics.counter("store_failures_total", "Reads and writes that its disk has failed", failures_);
  for (const auto& [kind, times] : {std::pair("read", &read_us_), {"write", &write_us_}}) {
    metrics.latency("store_request_seconds", "From a request's arrival to its answer", *times,
                    {{"kind", kind}});
  }
  return metrics;
}

Result<wire::HeartbeatData> StoreService::describe() {
  TRY(check_still_locked(lock_, directory_));
  jobs_.forget_idle();
  if (checker_.take_news()) {
    inventory_.sweep_soon();  // Blobs seldom go missing alone.
  }
  list_rdma_hosts();
  const bool rdma_only = transports_.choice() == TransportChoice::rdma;
  const bool has_no_card = next_rdma_listing_ != Deadline() && rdma_hosts_.empty() && !rdma_only;
  const uint16_t rdma_port = has_no_card ? 0 : rdma_port_;
  return wire::HeartbeatData{.address = address_.text(),
                             .host = host_name(),
                             .transport = rdma_port != 0 ? "rdma" : "tcp",
                             .used_bytes = files_.directory().used_bytes(),
                             .capacity_bytes = files_.directory().capacity_bytes(),
                             .speed_bytes_per_s = speed_bytes_per_s_,
                             .rdma_port = rdma_port,
                             .rdma_only = rdma_only,
                             .unknown_bytes = inventory_.unknown_bytes(),
                             .read_bytes = read_bytes_,
                             .access = access_.revision(),
                             .rdma_hosts = rdma_hosts_};
}

void StoreService::put(const wire::PutRequestData& request, const Buffer& sealed,
                       const std::shared_ptr<Exchange>& exchange) {
  const BlobHeader header{request.blob, request.owner, request.length, request.upload};
  const auto answer = [this, exchange, header, began = Clock::now()](const Result<void>& written) {
    if (written) {
      checker_.after_put(header.blob);
      written_bytes_ += header.length;
      write_us_.add((Clock::now() - began) / 1us);
      exchange->reply<wire::EmptyData>(wire::EmptyData());
      return;
    }
    failures_ += written.error().code == Errc::io ? 1 : 0;
    log::warning("cannot write a blob: {}", written.error().message);
    exchange->refuse(written.error().within("the store at " + address_.text() + " cannot write"));
  };
  access_.check_put({.grant = exchange->peer().grant,
                     .store = store_,
                     .blob = header.blob,
                     .owner = header.owner,
                     .upload = header.upload,
                     .length = header.length},
                    [=, this](const Result<void>& allowed) {
                      const Peer& peer = exchange->peer();
                      allowed ? files_.write({jobs_.of(peer, access_.weight_of(peer.grant)).writes,
                                              Urgency::demand, exchange},
                                             header, sealed, answer)
                              : exchange->refuse(allowed.error());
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
  if (request.wants_proofs) {
    pending->to_prove = request.ranges;
  }
  const Peer& peer = exchange->peer();
  const BlobFiles::Asker reader{jobs_.of(peer, access_.weight_of(peer.grant)).reads,
                                request.is_ahead ? Urgency::ahead : Urgency::demand, exchange};
  for (size_t i = 0; i < ranges; ++i) {
    const wire::BlockRangeData& range = request.ranges[i];
    read_range(reader, range, [this, pending, i, range](const Result<Buffer>& sealed) {
      if (sealed) {
        pending->blocks[i] = *sealed;
        read_bytes_ += range.count * kBlockBytes;
      } else {
        pending->note(i, sealed.error());
        if (sealed.error().code != Errc::denied && sealed.error().code != Errc::unavailable) {
          failures_ += sealed.error().code == Errc::not_found ? 0 : 1;
          checker_.suspect(range.blob);
        }
      }
      if (--pending->unfinished > 0) {
        return;
      }
      read_us_.add((Clock::now() - pending->began) / 1us);
      if (pending->to_prove.empty()) {
        pending->answer();
      } else {
        signers_.submit<void>([this, pending] { return pending->prove(signer_); },
                              [pending](const Result<void>&) { pending->answer(); });
      }
    });
  }
}

void StoreService::read_range(const BlobFiles::Asker& reader, const wire::BlockRangeData& range,
                              Callback<Buffer> done) {
  const Id grant = reader.exchange->peer().grant;
  if (grant.empty()) {
    files_.read(reader, range.blob, range.first, range.count, std::move(done));
    return;
  }
  const auto read_if = [=, this](const Result<void>& allowed) {
    allowed ? files_.read(reader, range.blob, range.first, range.count, done)
            : done(allowed.error());
  };
  files_.owner_of(range.blob, [this, grant, read_if](const Result<Id>& owner) {
    if (owner && !owner->empty()) {
      access_.check_read(grant, *owner, read_if);
    } else {
      read_if(owner ? fail(Errc::denied, "it has no owner") : owner.error());
    }
  });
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
      exchange->reply<wire::SampleData>(
          wire::SampleData{.blob = exchange->peer().grant.empty() ? *blob : Id()});
    } else {
      exchange->refuse(blob.error());
    }
  });
}

}  // namespace stokefs
