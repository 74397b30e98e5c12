// Fetches small samples a pack at a time while reads keep to few enough packs, as those of a pack
// shuffle do. A pack is a group of prefetch.h. docs/library.md has the rules in words.
// Belongs to one event loop.
#pragma once

#include <deque>

#include "client/read/prefetch.h"

namespace stokefs {

class PackCache {
 public:
  // Gets the wanted bytes; or none, if the pack could not be fetched.
  using Take = std::function<void(Bytes)>;

  PackCache(StoreClient& stores, uint64_t budget_bytes)
      : stores_(stores), budget_bytes_(budget_bytes) {}

  // False if the caller has to fetch them itself. `take` may be called inside the call.
  bool read(const Id& version, const Node& file, uint64_t offset, uint64_t length,
            Deadline deadline, const Take& take);

 private:
  using Key = std::tuple<Id, uint32_t, uint64_t>;  // Version, segment, and place in its stream.

  struct Pack {
    Key key;
    Unit unit;
    bool is_loading = true;
    Buffer bytes;
    uint64_t unread_bytes = 0;
    std::vector<Action> waiting;
  };
  using SharedPack = std::shared_ptr<Pack>;

  uint64_t& note_read(const Key& key, uint64_t length);
  SharedPack fetch(const Key& key, const Node& file, uint64_t& missed_bytes, Deadline deadline);
  void serve(Pack& pack, uint64_t begin, uint64_t length, const Take& take);
  void load_waiting();
  void drop(const Pack& pack);

  StoreClient& stores_;
  uint64_t budget_bytes_;

  LruMap<Key, uint64_t> recent_;  // As many packs as would fit, and what was read of each singly.
  double recent_share_ = 0;       // Of the last reads, that were of those.
  uint64_t credit_bytes_ = 0;

  LruMap<Key, SharedPack> packs_;
  uint64_t held_bytes_ = 0;
  std::deque<std::pair<SharedPack, Deadline>> unasked_;
  size_t loading_ = 0;
};

}  // namespace stokefs
