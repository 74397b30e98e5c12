#include "meta/database/database.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("recoveries that follow each other at once keep a copy each") {
  const TempDir root;
  must(Database::open(root.path() / "db"));
  for (int turn = 0; turn < 3; ++turn) {
    must(Database::open(root.path() / "db", true));
  }
  CHECK(std::distance(std::filesystem::directory_iterator(root.path()), {}) == 4);
}

}  // namespace stokefs
