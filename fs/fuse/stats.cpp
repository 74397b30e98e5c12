#include "fs/fuse/stats.h"

#include <fcntl.h>
#include <unistd.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "fs/fuse/file_system.h"
#include "fs/fuse/mount_table.h"
#include "fs/host/memory.h"

namespace stokefs {

std::string describe_stats(const SharedState& shared, const FileSystemOptions& options,
                           const Path& log, std::string_view transport) {
  const nlohmann::ordered_json stats{
      {"fuse_requests", shared.fuse_requests.load()},
      {"fuse_lookups", shared.fuse_lookups.load()},
      {"fuse_reads", shared.fuse_reads.load()},
      {"bytes_fetched", shared.bytes_fetched.load()},
      {"bytes_pushed", shared.bytes_pushed.load()},
      {"bytes_requested", shared.bytes_requested.load()},
      {"bytes_written", shared.bytes_written.load()},
      {"transport", transport},
      {"rdma_bytes_fetched", shared.rdma_bytes_fetched.load()},
      {"hedged_reads", shared.hedged_reads.load()},
      {"failed_over_reads", shared.failed_over_reads.load()},
      {"index_bytes_fetched", shared.index_bytes_fetched.load()},
      {"plans", shared.plans.load()},
      {"plan_bytes_fetched", shared.plan_bytes_fetched.load()},
      {"cache_hit_bytes", shared.cache_hit_bytes.load()},
      {"cache_unkept_bytes", shared.cache_unkept_bytes.load()},
      {"cache_writing_bytes", shared.cache_writing_bytes.load()},
      {"cache_size_bytes", options.cache ? options.cache->size_bytes : 0},
      {"prefetch", options.prefetch ? "auto" : "off"},
      {"memory_budget_bytes", options.memory_bytes},
      {"page_cache_room_bytes", page_cache_room()},
      {"worker_pid", getpid()},
      {"worker_cpu_seconds", static_cast<double>(std::clock()) / CLOCKS_PER_SEC},
      {"supervisor_pid", getppid()},
      {"worker_restarts", shared.worker_restarts.load()},
      {"log", log.native()}};
  return stats.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Result<std::string> read_stats(const Path& point) {
  const Path resolved = resolve_mount_point(point);
  TRY(find_mount(resolved));
  const Fd root(open(resolved.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  StatsText text{};
  if (!root || ioctl(root.get(), kStatsIoctl, text.data()) != 0) {
    const int cause = errno;
    const Error error = os_error(cause, "cannot ask the mount at " + quote(resolved.native()));
    return means_dead_mount(cause)
               ? error.with_remedy("Its daemon has died. Mount again to repair it.")
               : error;
  }
  text.back() = '\0';
  return std::string(text.data());
}

}  // namespace stokefs
