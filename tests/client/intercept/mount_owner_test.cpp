#include "client/intercept/mount_owner.h"

#include "tests/support/support.h"

namespace stokefs::intercept {

TEST_CASE("the library heeds only mounts of its own user and of root") {
  constexpr std::string_view kTable =
      "31 1 0:41 / /own ro - fuse.stokefs stokefs:a:1 ro,user_id=1000,group_id=7\n"
      "32 1 0:42 / /root ro shared:3 - fuse.stokefs stokefs:a:2 ro,user_id=0,allow_other\n"
      "33 1 0:43 / /open ro - fuse.stokefs user_id=0 ro,user_id=1000,group_id=0,allow_other\n"
      "34 1 0:44 / /image ro - fuse.squashfuse fuse.stokefs ro,user_id=1000\n";
  CHECK(is_trusted_mount(kTable, makedev(0, 41), 1000));
  CHECK(is_trusted_mount(kTable, makedev(0, 42), 1000));
  CHECK(is_trusted_mount(kTable, makedev(0, 43), 1000));
  CHECK_FALSE(is_trusted_mount(kTable, makedev(0, 43), 100));
  CHECK_FALSE(is_trusted_mount(kTable, makedev(0, 43), 0));
  CHECK_FALSE(is_trusted_mount(kTable, makedev(0, 44), 1000));
  CHECK_FALSE(is_trusted_mount(kTable, makedev(0, 4), 1000));
}

}  // namespace stokefs::intercept
