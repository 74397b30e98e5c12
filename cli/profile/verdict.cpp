// Says in plain words what held a job up. docs/monitoring.md gives the rules.
#include "cli/profile/recording.h"
#include "core/text.h"

namespace stokefs::observe {
namespace {

constexpr double kHarmlessShare = 0.1;
constexpr double kBusyCpuShare = 0.7;
constexpr uint64_t kSmallReadBytes = 32 * kKiB;
constexpr uint64_t kLeastWasteBytes = 16 * kMiB;
constexpr uint64_t kTerminalCheckNs = 20'000;  // What one costs its caller, roughly.

// One that was busy for twice as long as any other.
const StoreCountsData* laggard_of(const Recording& recording) {
  const auto& stores = recording.stores;
  const auto worst = std::ranges::max_element(stores, {}, &StoreCountsData::busy_ns);
  const bool stands_out =
      worst != stores.end() && std::ranges::all_of(stores, [&](const StoreCountsData& other) {
        return &other == &*worst || 2 * other.busy_ns < worst->busy_ns;
      });
  return stands_out ? &*worst : nullptr;
}

void blame_data(const Recording& recording, uint64_t waited_ns, Verdict& verdict) {
  uint64_t stores_ns = 0;
  for (const StoreCountsData& store : recording.stores) {
    stores_ns += store.busy_ns;
  }
  const bool is_cpu_busy = recording.share_of(recording.cpu_ns) > kBusyCpuShare;
  if (2 * recording.peer_fetched_bytes > recording.got_bytes() && !is_cpu_busy) {
    verdict.cause = "peers";
    verdict.sentence += ", on the job's other nodes, which pass on what they fetch.";
    verdict.advice.emplace_back(
        "See with stokefs top whether the stores are busy. If they are idle and the network "
        "between "
        "the nodes is slow, mount with --peers off.");
  } else if (2 * stores_ns < waited_ns || is_cpu_busy) {
    verdict.cause = "mount";
    verdict.sentence += ", on the mount itself.";
    verdict.advice.emplace_back(
        recording.cache_hit_bytes > recording.fetched_bytes
            ? "Most data came from --cache-dir. If that disk is slower than the pool, do without "
              "it."
            : "Leave a core free for the mount's worker, or read through the library.");
  } else if (const StoreCountsData* store = laggard_of(recording)) {
    verdict.cause = "store";
    verdict.sentence += fmt::format(", on store {} ({}).", store->number, store->address);
    verdict.advice.emplace_back(
        recording.stores.size() == 1
            ? "Add stores, or see with stokefs top which other jobs use this one."
            : "See with stokefs top whether that store is busy or slow. With --replicas 2, reads "
              "go around it.");
  } else {
    verdict.cause = "stores";
    verdict.sentence += ", on all the stores.";
    verdict.advice.emplace_back(
        "See with stokefs top whether other jobs use them. If not, add readers or stores.");
  }
}

void blame(const Recording& recording, Verdict& verdict) {
  const auto busy = [&](RequestKind kind) { return recording.requests.of(kind).busy_ns; };
  const uint64_t writing = busy(RequestKind::write) + busy(RequestKind::sync);
  const uint64_t longest =
      std::max({busy(RequestKind::metadata), busy(RequestKind::read), writing});
  const double percent = 100 * recording.share_of(std::min(longest, recording.requests.busy_ns));
  if (busy(RequestKind::metadata) > std::max(busy(RequestKind::read), writing)) {
    verdict.cause = "metadata";
    verdict.sentence = fmt::format("The job waited {:.0f}% of the time, on metadata.", percent);
    verdict.advice.emplace_back(
        recording.is_volume
            ? "Use fewer, larger files. Stage what is read often: stokefs stage scratch://..."
            : "Run stokefs warm before the job. Names that have been seen once cost nothing more.");
  } else if (writing > busy(RequestKind::read)) {
    verdict.cause = "writing";
    verdict.sentence =
        fmt::format("Writers waited {:.0f}% of the time, {}.", percent,
                    busy(RequestKind::sync) > busy(RequestKind::write) ? "in fsync, close and locks"
                                                                       : "for the stores");
    verdict.advice.emplace_back(
        "Each close waits until the file is durable. Write fewer, larger files, and several at "
        "once.");
  } else {
    verdict.sentence = fmt::format("Readers waited {:.0f}% of the time", percent);
    blame_data(recording, busy(RequestKind::read), verdict);
  }
}

void advise_on_reads(const Recording& recording, bool has_waited, Verdict& verdict) {
  const RequestCounts& requests = recording.requests;
  const Histogram& sizes = requests.of(RequestKind::read).bytes;
  const uint64_t scattered =
      minus_or_zero(sizes.count(), requests.first_reads + requests.sequential_reads);
  if (has_waited && 2 * scattered > sizes.count() && sizes.percentile(50) <= kSmallReadBytes) {
    verdict.advice.emplace_back(
        "Most reads are small and at random places. Read more at a time, or from more threads.");
  } else if (has_waited && !recording.is_volume && 2 * requests.first_reads > sizes.count() &&
             recording.pushed_bytes < sizes.sum) {
    verdict.advice.emplace_back(
        "Files are fetched one by one. Tell the mount their order with stokefs plan.");
  }
  // A job that maps its files uses more than its read calls show.
  const uint64_t used = std::max(
      sizes.sum,
      std::min(recording.delivered_bytes(), recording.job_read_bytes.value_or(UINT64_MAX)));
  const uint64_t fetched = minus_or_zero(recording.fetched_bytes + recording.peer_fetched_bytes,
                                         recording.peer_served_bytes);
  if (fetched > (2 * used) + kLeastWasteBytes && !recording.is_volume) {
    verdict.advice.push_back(fmt::format(
        "{} were fetched for about {} that were read. Unless a later epoch wants the rest, use "
        "stokefs plan, or mount with --prefetch off.",
        format_size(fetched), format_size(used)));
  }
}

void advise_on_intercepting(const Recording& recording, Verdict& verdict) {
  if (recording.is_volume) {
    return;
  }
  if (recording.share_of(recording.terminal_checks * kTerminalCheckNs) >= kHarmlessShare) {
    verdict.advice.push_back(fmt::format(
        "The job asked {} whether a file is a terminal, as Python does at each open. stokefs run "
        "--intercept answers that without the mount.",
        count_of(recording.terminal_checks, "time")));
  }
  if (recording.share_of(recording.requests.busy_ns) >= kHarmlessShare &&
      verdict.cause != "peers" &&
      2 * recording.direct_bytes > recording.requests.of(RequestKind::read).bytes.sum) {
    verdict.advice.emplace_back(
        "The job streams large files. With stokefs run --intercept it reads them straight from the "
        "stores, which takes less of this node's CPU time.");
  }
}

}  // namespace

Verdict judge(const Recording& recording) {
  Verdict verdict;
  const RequestCounts& requests = recording.requests;
  const double share = recording.share_of(requests.busy_ns);
  if (recording.intercepted_bytes > requests.of(RequestKind::read).bytes.sum) {
    verdict.cause = "unseen";
    verdict.sentence = fmt::format(
        "The job read {} straight from the stores, and the mount cannot tell how long that took.",
        format_size(recording.intercepted_bytes));
    verdict.advice.emplace_back(
        "Watch the stores with stokefs top, or profile without --intercept.");
  } else if (share >= kHarmlessShare) {
    blame(recording, verdict);
  } else if (requests.of(RequestKind::read).bytes.sum + requests.of(RequestKind::write).bytes.sum ==
             0) {
    verdict.cause = "idle";
    verdict.sentence =
        "No read or write reached the mount: the page cache had everything, or the job used other "
        "files.";
  } else {
    verdict.cause = "none";
    verdict.sentence =
        fmt::format("StokeFS did not hold the job up: it waited {:.0f}% of the time.", 100 * share);
  }
  advise_on_reads(
      recording,
      share >= kHarmlessShare && requests.of(RequestKind::read).busy_ns * 2 > requests.busy_ns,
      verdict);
  advise_on_intercepting(recording, verdict);
  if (recording.detours > 0) {
    verdict.advice.push_back(
        fmt::format("{} went to a further replica, since a store was slow or its copy was damaged.",
                    count_of(recording.detours, "read")));
  }
  if (recording.worker_restarts > 0) {
    verdict.advice.emplace_back(
        "The mount's worker died: see its log. The stores and files count only from then.");
  }
  return verdict;
}

}  // namespace stokefs::observe
