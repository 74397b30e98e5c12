#include "client/blob_reservations.h"

#include "tests/support/support.h"

namespace stokefs {
namespace {

// A writer, and a service that answers when it is told to.
struct ReservingWriter {
  explicit ReservingWriter(uint32_t most) : reservable(most) {
    reservations.hear(wire::PlacementsData{.reservable_bytes = most * kMaxBlobBytes});
  }

  void fill_blobs(size_t count) {
    for (; count > 0; --count) {
      if (const auto reservation = reservations.take()) {
        CHECK(reservation->stores == std::vector{store});
        accounted.insert(reservation->blob);
        ++used;
      }
      reservations.top_up();
    }
  }

  void fill_until_it_asks() {
    while (!reply) {
      fill_blobs(1);
      loop->run_for(10us);
    }
  }

  void answer() {
    wire::PlacementsData placements{.reservable_bytes = reservable * kMaxBlobBytes};
    placements.blobs.assign(last_asked, {.stores = {store}});
    std::exchange(reply, nullptr)(placements);
  }

  uint32_t reservable;
  Id store = Id::random();
  std::multiset<Id> asked;
  std::multiset<Id> accounted;  // Used or given back.
  size_t used = 0;
  size_t last_asked = 0;
  Callback<wire::PlacementsData> reply;
  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  BlobReservations reservations{
      *loop,
      [this](const auto& wishes, auto done) {
        for (const wire::BlobWishData& wish : wishes) {
          CHECK(wish.length == kMaxBlobBytes);
          asked.insert(wish.id);
        }
        last_asked = wishes.size();
        reply = std::move(done);
      },
      [this](const auto& blobs) { accounted.insert(blobs.begin(), blobs.end()); }};
};

}  // namespace

TEST_CASE("a writer reserves nothing unless the service allows it, or for a few blobs") {
  ReservingWriter forbidden(0);
  forbidden.fill_blobs(1000);
  CHECK(forbidden.asked.empty());

  ReservingWriter brief(64);
  brief.fill_blobs(7);
  CHECK(brief.asked.empty());
}

TEST_CASE("each reserved blob is used or given back, once, and no more are held than allowed") {
  ReservingWriter writer(20);
  while (writer.used < 200) {
    writer.fill_until_it_asks();
    writer.answer();
    CHECK(writer.asked.size() - writer.accounted.size() <= 20);
  }
  SECTION("when the writer stops") {
    while (writer.reservations.is_active()) {
      writer.loop->run_for(10ms);
    }
  }
  SECTION("when room runs short") {
    writer.reservations.hear(wire::PlacementsData{.reservable_bytes = kMaxBlobBytes});
  }
  SECTION("when an allocation fails") {
    writer.reservations.hear(fail(Errc::no_space, "full"));
  }
  SECTION("when the answer is lost") {
    writer.fill_until_it_asks();
    std::exchange(writer.reply, nullptr)(fail(Errc::timed_out, "silent"));
  }
  SECTION("when it ends while more are on their way") {
    writer.fill_until_it_asks();
    bool is_done = false;
    writer.reservations.release_all([&] { is_done = true; });
    CHECK_FALSE(is_done);
    writer.answer();
    CHECK(is_done);
  }
  CHECK_FALSE(writer.reservations.take());
  CHECK(writer.accounted == writer.asked);
}

TEST_CASE("a writer that has been stopped does not use its old reservations") {
  ReservingWriter writer(64);
  writer.fill_until_it_asks();
  writer.answer();
  std::this_thread::sleep_for(meta_rpc::kReservationTime);
  CHECK_FALSE(writer.reservations.take());
}

}  // namespace stokefs
