#include "client/mount_table.h"

#include "tests/support/support.h"

namespace stokefs {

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
