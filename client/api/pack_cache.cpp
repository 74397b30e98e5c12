#include "client/api/pack_cache.h"

#include <algorithm>

namespace stokefs {
namespace {

// What a read of its own costs the stores and the client, as bytes read in order. Larger samples
// are read efficiently one by one.
constexpr uint64_t kReadCostBytes = 32 * kKiB;

constexpr double kLeastRecentShare = 0.9;
constexpr double kReadsAveraged = 256;
constexpr size_t kPacksInFlight = 8;  // For each store.

}  // namespace

uint64_t& PackCache::note_read(const Key& key, uint64_t length) {
  credit_bytes_ = std::min(credit_bytes_ + kReadCostBytes + length, budget_bytes_);
  uint64_t* missed_bytes = recent_.use(key);
  recent_share_ += ((missed_bytes != nullptr ? 1 : 0) - recent_share_) / kReadsAveraged;
  if (missed_bytes != nullptr) {
    return *missed_bytes;
  }
  if (recent_.size() >= budget_bytes_ / kGroupBytes) {
    recent_.erase_oldest();
  }
  return recent_.put(key, 0);
}

bool PackCache::read(const Id& version, const Node& file, uint64_t offset, uint64_t length,
                     Deadline deadline, const Take& take) {
  const wire::Entry& entry = file.entry();
  if (entry.size() > kSmallFileBytes || budget_bytes_ < 2 * kGroupBytes) {
    return false;
  }
  const Key key{version, file.home->number, entry.data() / kGroupBytes};
  uint64_t& missed_bytes = note_read(key, length);
  const SharedPack* held = packs_.use(key);
  SharedPack pack = held != nullptr ? *held : nullptr;
  if (!pack && entry.size() <= kReadCostBytes) {
    pack = fetch(key, file, missed_bytes, deadline);
  }
  if (!pack || file.position < pack->unit.first || file.position > pack->unit.last) {
    missed_bytes += length;
    return false;
  }
  const uint64_t begin = entry.data() + offset - pack->unit.begin;
  if (pack->is_loading) {
    pack->waiting.emplace_back(
        [=, this, joined = pack.get()] { serve(*joined, begin, length, take); });
  } else {
    serve(*pack, begin, length, take);
  }
  return true;
}

PackCache::SharedPack PackCache::fetch(const Key& key, const Node& file, uint64_t& missed_bytes,
                                       Deadline deadline) {
  if (recent_share_ < kLeastRecentShare || credit_bytes_ < kGroupBytes) {
    return nullptr;
  }
  const Unit unit = unit_of(file, 0);
  while (held_bytes_ + unit.size() > budget_bytes_) {
    if (packs_.empty() || packs_.oldest()->is_loading) {
      return nullptr;
    }
    drop(*SharedPack(packs_.oldest()));
  }
  credit_bytes_ = minus_or_zero(credit_bytes_, unit.size());
  held_bytes_ += unit.size();
  auto pack = std::make_shared<Pack>(
      Pack{.key = key,
           .unit = unit,
           .unread_bytes = unit.size() - (std::exchange(missed_bytes, 0) % unit.size())});
  packs_.put(key, pack);
  unasked_.emplace_back(pack, deadline);
  load_waiting();
  return pack;
}

void PackCache::load_waiting() {
  for (; !unasked_.empty() && loading_ < kPacksInFlight * stores_.breadth(); unasked_.pop_front()) {
    const auto& [next, deadline] = unasked_.front();
    ++loading_;
    stores_.read(next->unit.home->ranges(next->unit.begin, next->unit.end), Lane::bulk, deadline,
                 [this, pack = next](const Result<Buffer>& bytes) {
                   --loading_;
                   load_waiting();
                   pack->is_loading = false;
                   pack->bytes = bytes ? *bytes : Buffer();
                   for (const Action& reader : std::exchange(pack->waiting, {})) {
                     reader();
                   }
                 });
  }
}

// A pack that failed stays until it has been read sample by sample, so it is not fetched again.
void PackCache::serve(Pack& pack, uint64_t begin, uint64_t length, const Take& take) {
  take(pack.bytes.size() > 0 ? pack.bytes.bytes().subspan(begin, length) : Bytes());
  pack.unread_bytes = minus_or_zero(pack.unread_bytes, length);
  if (pack.unread_bytes == 0) {
    drop(pack);
  }
}

void PackCache::drop(const Pack& pack) {
  if (const SharedPack* held = packs_.use(pack.key); held != nullptr && held->get() == &pack) {
    held_bytes_ -= pack.unit.size();
    packs_.erase(pack.key);
  }
}

}  // namespace stokefs
