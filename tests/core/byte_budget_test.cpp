#include "core/byte_budget.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a charge gives its bytes back once, however it is moved") {
  const ByteBudget budget(10);
  {
    ByteBudget::Charge first = budget.charge(4);
    ByteBudget::Charge second = budget.charge(6);
    CHECK(budget.has_room(0));
    CHECK_FALSE(budget.has_room(1));
    second = std::move(first);
    CHECK(budget.used_bytes() == 4);
    second.resize(1);
    CHECK(budget.used_bytes() == 1);
  }
  CHECK(budget.used_bytes() == 0);
}

TEST_CASE("a part of a budget takes from the whole, and keeps its own limit") {
  const ByteBudget whole(10);
  const ByteBudget part(whole, 5);
  const ByteBudget::Charge charge = part.charge(4);
  CHECK(whole.used_bytes() == 4);
  CHECK(whole.has_room(6));
  CHECK_FALSE(part.has_room(2));
}

TEST_CASE("an item that is larger than the budget is admitted alone") {
  const ByteBudget budget(10);
  CHECK(budget.admits(11));
  const ByteBudget::Charge charge = budget.charge(1);
  CHECK(budget.admits(9));
  CHECK_FALSE(budget.admits(11));
}

}  // namespace stokefs
