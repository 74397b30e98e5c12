#include "client/read/read_cache.h"

#include "tests/support/property.h"

namespace stokefs {
namespace {

// A cache over one stream, whose fetches wait until the test answers them.
struct CachedStream {
  struct Asked {
    uint64_t begin = 0;
    uint64_t end = 0;
    Lane lane{};
    Callback<Buffer> done;
  };
  using Outcome = std::shared_ptr<std::optional<Result<std::string>>>;

  explicit CachedStream(const ReadCache::Options& options = {.budget_bytes = kGiB})
      : cache(options, [] { return 1; }) {}

  Outcome read(uint64_t begin, uint64_t end, Deadline deadline = {}) {
    auto outcome = std::make_shared<Outcome::element_type>();
    cache.read(stream, begin, end, deadline, [outcome](const Result<std::vector<Buffer>>& parts) {
      std::string joined;
      for (const Buffer& part : parts ? *parts : std::vector<Buffer>()) {
        joined += text_of(part.bytes());
      }
      REQUIRE_FALSE(outcome->has_value());
      outcome->emplace(parts ? Result(joined) : parts.error());
    });
    return outcome;
  }

  bool prefetch(uint64_t begin, uint64_t end) {
    return cache.prefetch(stream, begin, end, {}) != nullptr;
  }

  [[nodiscard]] bool has(uint64_t offset) const {
    return cache.find(stream.name, offset, offset + 1) != nullptr;
  }

  [[nodiscard]] std::string slice(uint64_t begin, uint64_t end) const {
    return content.substr(std::min(begin, content.size()), end - begin);
  }

  void answer(size_t number = 0, const Result<void>& fate = {}) {
    const Asked taken = asked.at(number);
    asked.erase(asked.begin() + static_cast<ptrdiff_t>(number));
    if (fate) {
      taken.done(Buffer::copy_of(bytes_of(slice(taken.begin, taken.end))));
    } else {
      taken.done(fate.error());
    }
  }

  static Result<std::string> result_of(const Outcome& outcome) {
    return outcome->value_or(fail(Errc::unavailable, "the read has not ended"));
  }

  std::string content = "abcdefghijklmnopqrstuvwxyz0123456789";
  std::vector<Asked> asked;
  ByteStream stream{{Id::random(), 1},
                    [this](uint64_t begin, uint64_t end, Lane lane, Deadline, auto done) {
                      asked.push_back({begin, end, lane, std::move(done)});
                    }};
  ReadCache cache;
};

}  // namespace

TEST_CASE("readers join a fetch, and its range goes once they have read all of it") {
  CachedStream it;
  REQUIRE(it.prefetch(0, 8));
  const auto first = it.read(0, 3);
  const auto second = it.read(3, 6);
  REQUIRE(it.asked.size() == 1);
  CHECK(it.asked[0].lane == Lane::bulk);
  it.answer();
  CHECK(must(CachedStream::result_of(first)) == "abc");
  CHECK(must(CachedStream::result_of(second)) == "def");
  CHECK(it.cache.budget().used_bytes() == 8);
  CHECK(must(CachedStream::result_of(it.read(6, 8))) == "gh");
  CHECK(it.cache.budget().used_bytes() == 0);
  CHECK(it.asked.empty());
}

TEST_CASE("a fault in a range fails only the reads whose own bytes have it") {
  CachedStream it;
  REQUIRE(it.prefetch(0, 8));
  const auto sound = it.read(0, 2);
  const auto damaged = it.read(2, 4);
  it.answer(0, fail(Errc::damaged, "a block is damaged"));
  REQUIRE(it.asked.size() == 2);
  CHECK(it.asked[0].lane == Lane::demand);
  it.answer();
  it.answer(0, fail(Errc::damaged, "a block is damaged"));
  CHECK(must(CachedStream::result_of(sound)) == "ab");
  CHECK(CachedStream::result_of(damaged).error().code == Errc::damaged);
  CHECK(it.has(0));  // So that it is not fetched ahead again.
}

TEST_CASE("a fetch that times out fails only the reads whose own time is up") {
  CachedStream it;
  REQUIRE(it.prefetch(0, 8));
  const auto hasty = it.read(0, 2);
  const auto patient = it.read(2, 4, Deadline() + 1s);
  it.answer(0, fail(Errc::timed_out, "the store is silent"));
  CHECK(CachedStream::result_of(hasty).error().code == Errc::timed_out);
  CHECK_FALSE(it.has(0));
  it.answer();
  CHECK(must(CachedStream::result_of(patient)) == "cd");
}

TEST_CASE("no later read gets what was fetched of a stream that has been forgotten") {
  CachedStream it;
  REQUIRE(it.prefetch(0, 4));
  it.answer();
  REQUIRE(it.prefetch(4, 8));
  const auto earlier = it.read(4, 6);
  it.cache.forget(it.stream.name);
  it.answer();
  CHECK(must(CachedStream::result_of(earlier)) == "ef");
  CHECK(it.cache.budget().used_bytes() == 0);
  it.content = "ABCDEFGH";
  const auto later = it.read(0, 8);
  it.answer();
  CHECK(must(CachedStream::result_of(later)) == "ABCDEFGH");
}

TEST_CASE("a full cache evicts the least recently used range that is idle and not pinned") {
  CachedStream it({.budget_bytes = 12, .least_idle = 0s});
  for (const uint64_t begin : {0, 4, 8}) {
    REQUIRE(it.prefetch(begin, begin + 4));
  }
  CHECK_FALSE(it.prefetch(12, 16));
  it.answer(1);
  it.answer(1);
  if (GENERATE(false, true)) {
    it.read(4, 5);
  } else {
    CHECK(it.cache.keep(it.stream.name, 4, 5));
  }
  CHECK(it.prefetch(12, 16));
  CHECK(std::array{it.has(0), it.has(4), it.has(8)} == std::array{true, true, false});

  CachedStream patient({.budget_bytes = 4, .least_idle = 1h});
  REQUIRE(patient.prefetch(0, 4));
  patient.answer();
  CHECK_FALSE(patient.prefetch(4, 8));
}

TEST_CASE("fetches wait their turn while much is on its way") {
  CachedStream it;
  for (uint64_t i = 0; i < 3; ++i) {
    CHECK(it.cache.can_load(8 * kMiB) == (i < 2));
    REQUIRE(it.prefetch(i * 8 * kMiB, (i + 1) * 8 * kMiB));
  }
  REQUIRE(it.asked.size() == 2);
  it.answer();
  REQUIRE(it.asked.size() == 2);
  CHECK(it.asked[1].begin == 16 * kMiB);
}

TEST_CASE("a fetch that is hurried goes before those that wait") {
  CachedStream it({.budget_bytes = kGiB, .loading_bytes = 4});
  for (const uint64_t begin : {0U, 4U, 8U}) {
    REQUIRE(it.prefetch(begin, begin + 4));
  }
  it.cache.hurry(*it.cache.find(it.stream.name, 8, 9));
  it.cache.hurry(*it.cache.find(it.stream.name, 0, 1));
  REQUIRE(it.asked.size() == 2);
  CHECK(it.asked[1].begin == 8);
  it.answer();
  it.answer();
  REQUIRE(it.asked.size() == 1);
  CHECK(it.asked[0].begin == 4);
}

TEST_CASE("a part of a cache makes room in the whole first, and tells of what it evicts") {
  CachedStream it({.budget_bytes = 8, .least_idle = 0s});
  ReadCache part(it.cache, {.budget_bytes = 8, .least_idle = 1h});
  REQUIRE(it.prefetch(0, 4));
  it.answer();
  auto range = part.insert({Id(), 1}, Buffer(4));
  bool is_removed = false;
  range->on_evicted = [&](bool has_expired) { is_removed = !has_expired; };
  part.take(range, 0, 4, [](const auto&) {});

  CHECK(part.make_room(4));
  CHECK_FALSE(it.has(0));
  CHECK_FALSE(it.cache.make_room(8));
  CHECK_FALSE(part.make_room(8));
  CHECK_FALSE(is_removed);

  range->least_idle = [] { return Duration(); };
  range.reset();
  CHECK(part.make_room(8));
  CHECK(is_removed);
}

TEST_CASE("a fetch that ends after its cache does nothing") {
  auto it = std::make_unique<CachedStream>();
  REQUIRE(it->prefetch(0, 8));
  const auto outcome = it->read(0, 2);
  const Callback<Buffer> late = it->asked.at(0).done;
  it.reset();
  late(Buffer(8));
  CHECK_FALSE(outcome->has_value());
}

TEST_CASE("reads give the stream's bytes, whatever is fetched ahead, fails or is evicted") {
  for_all([] {
    constexpr uint64_t kBudgetBytes = 16;
    CachedStream it({.budget_bytes = kBudgetBytes, .least_idle = 0s});
    std::vector<std::pair<CachedStream::Outcome, std::string>> reads;
    for (size_t steps = any_between(0, 60); steps > 0; --steps) {
      const uint64_t begin = any_between(0, 40);
      const uint64_t end = begin + any_between(1, 12);
      const size_t choice = any_between(0, 3);
      if (choice == 0) {
        reads.emplace_back(it.read(begin, end), it.slice(begin, end));
      } else if (choice == 1 && !it.cache.find(it.stream.name, begin, end)) {
        it.prefetch(begin, end);
      } else if (!it.asked.empty()) {
        const size_t number = begin % it.asked.size();
        const bool fails = it.asked[number].lane == Lane::bulk && end % 4 == 0;
        it.answer(number, fails ? fail(Errc::damaged, "a block is damaged") : Result<void>());
      }
      RC_ASSERT(it.cache.budget().used_bytes() <= kBudgetBytes);
    }
    while (!it.asked.empty()) {
      it.answer();
    }
    for (const auto& [outcome, expected] : reads) {
      RC_ASSERT(must(CachedStream::result_of(outcome)) == expected);
    }
    it.cache.forget(it.stream.name);
    RC_ASSERT(it.cache.budget().used_bytes() == 0U);
  });
}

}  // namespace stokefs
