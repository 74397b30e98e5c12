// The text that `stokefs stats` prints.
#include <unistd.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "core/memory.h"
#include "fs/mount/worker.h"

namespace stokefs {

std::string Worker::describe_stats(const MountCounters& counters) const {
  const FileSystemOptions& options = options_.file_system;
  const nlohmann::ordered_json stats{
      {"fuse_requests", counters.fuse_requests.load()},
      {"fuse_lookups", counters.fuse_lookups.load()},
      {"fuse_reads", counters.fuse_reads.load()},
      {"bytes_fetched", counters.bytes_fetched.load()},
      {"bytes_pushed", counters.bytes_pushed.load()},
      {"bytes_requested", counters.bytes_requested.load()},
      {"bytes_direct", counters.bytes_direct.load()},
      {"bytes_intercepted", counters.bytes_intercepted.load()},
      {"bytes_written", counters.bytes_written.load()},
      {"transport", cluster_->stores().transport()},
      {"rdma_bytes_fetched", counters.rdma_bytes_fetched.load()},
      {"hedged_reads", counters.hedged_reads.load()},
      {"failed_over_reads", counters.failed_over_reads.load()},
      {"index_bytes_fetched", counters.index_bytes_fetched.load()},
      {"peers", counters.peers.load()},
      {"peer_bytes_fetched", counters.peer_bytes_fetched.load()},
      {"peer_rdma_bytes_fetched", counters.peer_rdma_bytes_fetched.load()},
      {"peer_index_bytes_fetched", counters.peer_index_bytes_fetched.load()},
      {"peer_bytes_served", counters.peer_bytes_served.load()},
      {"peer_failures", counters.peer_failures.load()},
      {"plans", counters.plans.load()},
      {"plan_bytes_fetched", counters.plan_bytes_fetched.load()},
      {"cache_hit_bytes", counters.cache_hit_bytes.load()},
      {"cache_unkept_bytes", counters.cache_unkept_bytes.load()},
      {"cache_writing_bytes", counters.cache_writing_bytes.load()},
      {"cache_size_bytes", options.cache ? options.cache->size_bytes : 0},
      {"prefetch", options.prefetch ? "auto" : "off"},
      {"memory_budget_bytes", options.memory_bytes},
      {"page_cache_room_bytes", page_cache_room()},
      {"event_loops", cluster_->clients().loops().size()},
      {"worker_pid", getpid()},
      {"worker_cpu_seconds", static_cast<double>(std::clock()) / CLOCKS_PER_SEC},
      {"supervisor_pid", getppid()},
      {"worker_restarts", counters.worker_restarts.load()},
      {"log", options_.log.native()}};
  return stats.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace stokefs
