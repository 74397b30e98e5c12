#include "core/memory.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("memory follows the tightest cgroup of either version") {
  const TempDir root;
  root.write("proc/meminfo", "MemTotal:  8388608 kB\nMemFree: 1 kB\nMemAvailable: 4194304 kB\n");
  CHECK(memory_limit(root.path()) == 8 * kGiB);
  CHECK(page_cache_room(root.path()) == 4 * kGiB);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "2147483648\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon_thp 5\nanon 536870912\nfile 99\n");
  CHECK(memory_limit(root.path()) == 2 * kGiB);
  CHECK(page_cache_room(root.path()) == 1536 * kMiB);

  // In a container the process's own group is mounted as the top one.
  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  CHECK(memory_limit(root.path()) == 1 * kGiB);
}

}  // namespace stokefs
