#include "client/volume/outbox.h"

namespace stokefs::scratch {
namespace {

constexpr uint64_t kBytesPerStore = 64 * kMiB;  // More would only make an fsync longer.
constexpr uint64_t kBytesPerOverheadByte = 128;

}  // namespace

Outbox::Outbox(VolumeLink& link, uint64_t memory_bytes)
    : memory(memory_bytes),
      link_(link),
      sender_(link.clients(), link.timeout(), std::bind_front(&Outbox::allocate, this, false)),
      reservations_(link.clients().loop(), std::bind_front(&Outbox::allocate, this, true),
                    std::bind_front(&Outbox::discard_all, this)) {}

void Outbox::allocate(bool reserves, std::vector<wire::BlobWishData> wishes,
                      Callback<wire::PlacementsData> done) {
  link_.call(kAllocate, {.blobs = std::move(wishes), .reserves = reserves},
             guard([this, reserves,
                    done = std::move(done)](const Result<wire::PlacementsData>& placements) {
               if (!reserves) {
                 reservations_.hear(placements);
               }
               done(placements);
             }));
}

void Outbox::stream(BlobBuilder& blob, Callback<void> done) {
  if (std::exchange(session_, link_.session()) != link_.session()) {
    reservations_.release_all();
  }
  std::vector<Id> reserved;
  if (auto reservation = blob.length() == kMaxBlobBytes ? reservations_.take() : std::nullopt) {
    blob.rename(reservation->blob);
    reserved = std::move(reservation->stores);
  }
  reservations_.top_up();
  send(blob, std::move(done), std::move(reserved));
}

void Outbox::send(BlobBuilder& blob, Callback<void> done, std::vector<Id> reserved) {
  sender_.send({.blob = blob.id(),
                .owner = link_.volume().id,
                .length = blob.length(),
                .upload = link_.session()},
               blob.seal(), guard([this, done = std::move(done)](const Result<void>& sent) {
                 sent_blobs_ += sent ? 1 : 0;
                 done(sent ? sent : as_failed_transfer(sent.error()));
               }),
               std::move(reserved));
}

void Outbox::discard(const Id& blob) {
  discard_all({blob});
}

void Outbox::discard_all(std::vector<Id> blobs) {
  link_.call(kDiscard, {.blobs = std::move(blobs)}, [](const auto&) {},
             {.patience = kEndlessPatience});
}

bool Outbox::may_delay_commit() {
  const bool may = reservations_.is_active() && after_promises_.empty();
  has_delayed_commits_ |= may;
  return may;
}

void Outbox::hasten_commits() {
  if (std::exchange(has_delayed_commits_, false)) {
    link_.clients().meta().hasten_replies();
  }
}

uint64_t Outbox::budget_bytes() const {
  return std::min(memory.limit_bytes(), kBytesPerStore * link_.clients().stores().breadth());
}

void Outbox::when_within_budget(Action action) {
  waiting_.push_back(std::move(action));
  wake();
}

uint64_t Outbox::promise_room() {
  promises_.insert(++last_promise_);
  return last_promise_;
}

void Outbox::after_promises(Action action) {
  hasten_commits();
  after_promises_.emplace_back(last_promise_, std::move(action));
}

void Outbox::wake() {
  while (!after_promises_.empty() &&
         (promises_.empty() || *promises_.begin() > after_promises_.front().first)) {
    const Action action = std::move(after_promises_.front().second);
    after_promises_.pop_front();
    action();
  }
  while (!waiting_.empty() && memory.used_bytes() <= budget_bytes()) {
    const Action action = std::move(waiting_.front());
    waiting_.pop_front();
    action();
  }
}

bool Outbox::has_room(uint64_t bytes) const {
  bytes += uncommitted.used_bytes();
  return bytes + (bytes / kBytesPerOverheadByte) <= link_.room_bytes();
}

}  // namespace stokefs::scratch
