#include "client/read/bypass_policy.h"

#include "tests/support/support.h"

namespace stokefs {
namespace {

struct Shards {
  static constexpr uint64_t kSize = 16 * kMiB;

  FileAccess open(uint32_t number, pid_t reader = 1) {
    return policy.on_open({number, kSize}, reader, room_bytes, now);
  }

  FileAccess read(uint32_t number, uint64_t step = kMiB) {
    const FileAccess access = open(number);
    for (uint64_t offset = 0; offset < kSize; offset += step) {
      policy.on_read({number, kSize}, {offset, step, access, access >= FileAccess::direct}, now);
    }
    return access;
  }

  BypassPolicy policy;
  uint64_t room_bytes = 4 * kSize;
  Deadline now = Deadline() + 24h;
};

}  // namespace

TEST_CASE("later epochs keep as many shards as fit, and stream the others") {
  Shards shards;
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<uint32_t> cached;
    for (uint32_t number = 0; number < 20; ++number) {
      if (shards.read(number) == FileAccess::cached) {
        cached.push_back(number);
      }
    }
    CHECK(cached == (epoch == 0 ? std::vector<uint32_t>() : std::vector<uint32_t>{0, 1, 2}));
  }
}

TEST_CASE("only a few files bypass the cache before any has been read") {
  Shards shards;
  size_t direct = 0;
  for (uint32_t number = 0; number < 100; ++number) {
    direct += shards.open(number) == FileAccess::direct ? 1 : 0;
  }
  CHECK(direct == 8);
}

TEST_CASE("a reader of small pieces gets large blocks, and is cached if it does not use them") {
  Shards shards;
  CHECK(shards.read(0, 4 * kKiB) == FileAccess::direct);
  CHECK(shards.read(1, 4 * kKiB) == FileAccess::direct);
  CHECK(shards.policy.block_bytes() == 256 * kKiB);
  CHECK(shards.read(2, 256 * kKiB) == FileAccess::direct_with_large_blocks);
  for (const uint32_t number : {3, 4, 5}) {
    CHECK(shards.read(number, 4 * kKiB) == FileAccess::direct_with_large_blocks);
  }
  shards.now += 60s;
  CHECK(shards.read(6) == FileAccess::cached);
}

TEST_CASE("a file that another reader is in the middle of is cached") {
  Shards shards;
  CHECK(shards.open(0, 1) == FileAccess::direct);
  CHECK(shards.open(0, 2) == FileAccess::cached);
  CHECK(shards.open(0, 1) == FileAccess::direct);
}

TEST_CASE("opens are answered while they are rare, or streaming pays for them") {
  OpenAllowance allowance;
  Deadline now = Deadline() + 24h;
  for (int i = 0; i < 5000; ++i) {
    REQUIRE(allowance.spend(now += 20ms));
  }
  for (int i = 0; i < 5000; ++i) {
    allowance.on_direct_read(kMiB);
    REQUIRE(allowance.spend(now));
  }
  int answered = 0;
  while (allowance.spend(now)) {
    ++answered;
  }
  CHECK(answered < 600);
}

}  // namespace stokefs
