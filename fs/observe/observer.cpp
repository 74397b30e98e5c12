#include "fs/observe/observer.h"

#include <algorithm>
#include <ctime>

namespace stokefs::observe {
namespace {

constexpr Duration kWatchLastsFor = 30s;
constexpr size_t kMaxWatches = 32;
constexpr size_t kMaxNotedFiles = 2048;
constexpr size_t kNamedFiles = 10;

void keep_longest(std::unordered_map<uint64_t, FileCountsData>& files, size_t count) {
  std::vector<std::pair<uint64_t, uint64_t>> waits;
  waits.reserve(files.size());
  for (const auto& [inode, file] : files) {
    waits.emplace_back(file.waited_ns, inode);
  }
  std::ranges::sort(waits, std::greater());
  for (size_t i = count; i < waits.size(); ++i) {
    files.erase(waits[i].second);
  }
}

SamplePage page_of(std::string_view sample, uint32_t offset) {
  SamplePage page{.total_bytes = static_cast<uint32_t>(sample.size())};
  sample.substr(std::min<size_t>(offset, sample.size())).copy(page.bytes.data(), page.bytes.size());
  return page;
}

}  // namespace

void Observer::end(const Meter::Request& request) {
  const Duration took = meter_.end(request);
  if (watches_.empty() || request.kind == RequestKind::metadata) {
    return;
  }
  std::erase_if(watches_, [&](const auto& each) {
    return request.began - each.second->heard > kWatchLastsFor;
  });
  for (const auto& [name, watch] : watches_) {
    if (watch->notes_files && (watch->uid == 0 || watch->uid == request.uid)) {
      FileCountsData& file = watch->files[request.inode];
      ++file.requests;
      file.bytes += request.bytes;
      file.waited_ns += took / 1ns;
      if (watch->files.size() > kMaxNotedFiles) {
        keep_longest(watch->files, kMaxNotedFiles / 2);
      }
    }
  }
}

void Observer::answer(const SamplePage& asked, uint32_t uid, const Callback<SamplePage>& done) {
  const Deadline now = Clock::now();
  if (!watches_.contains({uid, asked.watcher}) && watches_.size() >= kMaxWatches) {
    watches_.erase(std::ranges::min_element(watches_, {},
                                            [](const auto& each) { return each.second->heard; }));
  }
  const SharedWatch watch =
      watches_.try_emplace({uid, asked.watcher}, std::make_shared<Watch>(Watch{.uid = uid}))
          .first->second;
  watch->heard = now;
  if (asked.offset > 0) {
    done(page_of(watch->sample, asked.offset));
    return;
  }
  const auto wish = static_cast<Wish>(asked.wish);
  watch->notes_files = wish == Wish::counts_and_note_files;
  const Action reply = [watch, wish, done, taken = sample()]() mutable {
    for (auto file = watch->files.begin();
         wish == Wish::counts_and_files && file != watch->files.end();
         file = watch->files.erase(file)) {
      taken.files.push_back(std::move(file->second));
    }
    std::ranges::sort(taken.files, std::greater(), &FileCountsData::waited_ns);
    watch->sample = encode(taken);
    done(page_of(watch->sample, 0));
  };
  wish == Wish::counts_and_files ? name_files(watch, reply) : reply();
}

void Observer::name_files(const SharedWatch& watch, const Action& done) {
  keep_longest(watch->files, kNamedFiles);
  const auto unnamed = std::make_shared<size_t>(watch->files.size() + 1);
  const auto count_down = [unnamed, done] {
    if (--*unnamed == 0) {
      done();
    }
  };
  for (const auto& [inode, file] : watch->files) {
    path_of_(inode, [watch, number = inode, count_down](const Result<std::string>& path) {
      watch->files[number].path = path ? *path : "";
      count_down();
    });
  }
  count_down();
}

SampleData Observer::sample() {
  meter_.settle();
  const RequestCounts& requests = counters_.requests;
  SampleData taken{.is_volume = is_volume_,
                   .worker_restarts = counters_.worker_restarts,
                   .cpu_ns = static_cast<uint64_t>(std::clock() * (1s / 1ns / CLOCKS_PER_SEC)),
                   .busy_ns = requests.busy_ns,
                   .first_reads = requests.first_reads,
                   .sequential_reads = requests.sequential_reads,
                   .fetched_bytes = counters_.bytes_fetched,
                   .pushed_bytes = counters_.bytes_pushed,
                   .cache_hit_bytes = counters_.cache_hit_bytes,
                   .detours = counters_.hedged_reads + counters_.failed_over_reads,
                   .direct_bytes = counters_.bytes_direct,
                   .terminal_checks = counters_.terminal_checks,
                   .intercepted_bytes = counters_.bytes_intercepted,
                   .peers = counters_.peers,
                   .peer_fetched_bytes = counters_.peer_bytes_fetched,
                   .peer_served_bytes = counters_.peer_bytes_served};
  for (const RequestCounts::Kind& kind : requests.kinds) {
    taken.kinds.push_back({.microseconds = flatten(kind.microseconds),
                           .bytes = flatten(kind.bytes),
                           .busy_ns = kind.busy_ns});
  }
  uint32_t number = 0;
  for (const wire::StoreInfoData& store : cluster_.catalog().stores) {
    const StoreLink::Counts counts = cluster_.stores().link(store.id).counts();
    ++number;
    if (store.up || counts.busy > 0s) {
      taken.stores.push_back({.number = number,
                              .address = store.address,
                              .bytes = counts.bytes,
                              .busy_ns = static_cast<uint64_t>(counts.busy / 1ns)});
    }
  }
  return taken;
}

Metrics Observer::metrics() {
  meter_.settle();
  Metrics metrics{.health = cluster_.watcher().contact()};
  const RequestCounts& requests = counters_.requests;
  for (size_t kind = 0; kind < requests.kinds.size(); ++kind) {
    metrics.latency("mount_request_seconds", "From reading a FUSE request to answering it",
                    requests.kinds.at(kind).microseconds, {{"kind", kRequestKindNames.at(kind)}});
  }
  metrics.counter("mount_waited_seconds_total", "Time with a FUSE request unanswered",
                  static_cast<double>(requests.busy_ns) / 1e9);
  metrics.counter("mount_requested_bytes_total", "File data that the kernel has asked for",
                  requests.of(RequestKind::read).bytes.sum);
  metrics.counter("mount_fetched_bytes_total", "File data received from stores",
                  counters_.bytes_fetched.load());
  metrics.gauge("mount_peers", "Other mounts with which it can share", counters_.peers.load());
  metrics.counter("mount_peer_fetched_bytes_total", "File data received from peers",
                  counters_.peer_bytes_fetched.load());
  metrics.counter("mount_peer_served_bytes_total", "File data sent to peers",
                  counters_.peer_bytes_served.load());
  metrics.counter("mount_peer_failures_total", "Reads that a peer has failed or refused",
                  counters_.peer_failures.load());
  metrics.counter("mount_written_bytes_total", "File data written to a volume",
                  counters_.bytes_written.load());
  metrics.counter("mount_cache_hit_bytes_total", "File data read from the cache on the node's disk",
                  counters_.cache_hit_bytes.load());
  metrics.counter("mount_hedged_reads_total", "Reads repeated elsewhere since a store was slow",
                  counters_.hedged_reads.load());
  metrics.counter("mount_failed_over_reads_total",
                  "Reads repeated elsewhere since a copy was damaged or missing",
                  counters_.failed_over_reads.load());
  metrics.counter("mount_worker_restarts_total", "Deaths of its worker",
                  counters_.worker_restarts.load());
  return metrics;
}

}  // namespace stokefs::observe
