#include "meta/database/replica.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a replica takes back exactly the writes that the log has not confirmed") {
  const TempDir root;
  const auto database = must(Database::open(root.path()));
  Replica replica(*database);
  const auto write = [&](uint64_t serial, const Batch::Changes& changes) {
    Batch batch;
    for (const auto& [key, value] : changes) {
      value ? batch.put(key, *value) : batch.erase(key);
    }
    must(replica.write_tentatively(batch, serial));
  };
  write(1, {{"1", "first"}, {"2", ""}});
  write(2, {{"1", "second"}, {"3", "new"}, {"3", "newer"}});
  write(256, {{"1", "third"}, {"2", std::nullopt}});
  must(replica.confirm(1, 1, {.number = 7}));
  CHECK(must(database->get("1")) == "third");

  must(replica.roll_back());
  CHECK(must(database->get("1")) == "first");
  CHECK(must(database->get("2")) == std::optional(std::string()));
  CHECK_FALSE(must(database->get("3")));
  CHECK(must(replica.position()).value_or(LogPosition()).number == 7);

  write(1, {{"1", "kept"}});
  must(replica.forget_log());
  must(replica.roll_back());
  CHECK(must(database->get("1")) == "kept");
  CHECK_FALSE(must(replica.position()));
}

}  // namespace stokefs
