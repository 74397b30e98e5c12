#include <csignal>

#include "fs/fuse/mount_table.h"
#include "fs/host/memory.h"
#include "fs/host/process.h"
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

TEST_CASE("only a signal that will end the caller counts as fatal") {
  const auto with = [](int number, std::string_view also_in) {
    return shows_fatal_signal(fmt::format("Name:\tcat\nShdPnd:\t{0:016x}\n{1}:\t{0:016x}\n",
                                          uint64_t{1} << (number - 1), also_in));
  };
  CHECK(with(SIGKILL, "SigPnd"));
  CHECK(with(SIGQUIT, "Other"));
  CHECK_FALSE(with(SIGTERM, "SigCgt"));
  CHECK_FALSE(with(SIGTERM, "SigBlk"));
  CHECK_FALSE(with(SIGHUP, "SigIgn"));
  CHECK_FALSE(with(SIGCHLD, "Other"));
  CHECK_FALSE(with(SIGSTOP, "Other"));
}

TEST_CASE("only a StokeFS mount that is on top is found") {
  const std::string table =
      "30 1 0:41 / /mnt/my\\040data ro,nosuid shared:9 - fuse.stokefs stokefs:0a1b:77 ro\n"
      "31 1 0:42 / /covered ro - fuse.stokefs stokefs:0a1b:78 ro\n"
      "32 31 0:43 / /covered rw - tmpfs none rw\n";
  const MountRecord found = must(find_mount_in(table, "/mnt/my data"));
  CHECK(found.daemon == 77);
  CHECK(found.cluster == "0a1b");
  CHECK(found.connection == 41);
  CHECK_FALSE(find_mount_in(table, "/covered"));
  CHECK_FALSE(find_mount_in(table, "/mnt"));
}

}  // namespace stokefs
