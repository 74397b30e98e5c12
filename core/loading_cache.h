// Keeps what has been fetched or is being fetched, so that a second reader joins the first. It
// charges each entry to a budget, and evicts the least recently used. An entry is pinned while it
// loads, and a pinned entry is never evicted. For one thread.
#pragma once

#include <list>
#include <map>

#include "core/byte_budget.h"
#include "core/event_loop.h"

namespace stokefs {

// The base of a cache's entries. Its charge lasts for as long as anyone holds the entry.
template <class KeyType>
class CacheEntry {
 public:
  using Key = KeyType;

  explicit CacheEntry(Key key) : key_(std::move(key)) {}

  [[nodiscard]] const Key& key() const { return key_; }
  [[nodiscard]] bool is_pinned() const { return pins_ > 0; }

  // Whoever loads the entry wakes its readers. A reader's action must not own the entry.
  void wait(Action reader) { readers_.push_back(std::move(reader)); }
  void wake() {
    for (const Action& reader : std::exchange(readers_, {})) {
      reader();
    }
  }

  ByteBudget::Charge charge;

 private:
  template <class Entry>
  friend class LoadingCache;

  Key key_;
  size_t pins_ = 1;
  Deadline last_used_;
  std::vector<Action> readers_;
};

template <class Entry>
class LoadingCache {
 public:
  using Key = typename Entry::Key;
  using Shared = std::shared_ptr<Entry>;

  explicit LoadingCache(uint64_t budget_bytes) : budget_(budget_bytes) {}
  LoadingCache(const ByteBudget& whole, uint64_t budget_bytes) : budget_(whole, budget_bytes) {}

  [[nodiscard]] const ByteBudget& budget() const { return budget_; }

  // Null if absent. Otherwise it becomes the last to be evicted.
  Shared find(const Key& key) {
    const auto found = slots_.find(key);
    if (found == slots_.end()) {
      return nullptr;
    }
    move_to_back(found->second);
    return *found->second;
  }

  // The entry with the least key beyond this one, or null.
  [[nodiscard]] Shared first_after(const Key& key) const {
    const auto found = slots_.upper_bound(key);
    return found == slots_.end() ? nullptr : *found->second;
  }

  // For a new entry with a new key, which the caller unpins once it has loaded.
  void add(const Shared& entry, uint64_t bytes) {
    entry->charge = budget_.charge(bytes);
    const bool is_new = slots_.emplace(entry->key(), pinned_.insert(pinned_.end(), entry)).second;
    STOKEFS_CHECK(is_new);
  }

  // These four accept an entry that has been erased or evicted.

  void pin(Entry& entry) {
    if (const auto slot = slot_of(entry); entry.pins_++ == 0 && slot != slots_.end()) {
      pinned_.splice(pinned_.end(), unpinned_, slot->second);
    }
  }

  void unpin(Entry& entry) {
    entry.last_used_ = Clock::now();
    if (const auto slot = slot_of(entry); --entry.pins_ == 0 && slot != slots_.end()) {
      unpinned_.splice(unpinned_.end(), pinned_, slot->second);
    }
  }

  // Its idle time starts again.
  void touch(Entry& entry) {
    entry.last_used_ = Clock::now();
    if (const auto slot = slot_of(entry); slot != slots_.end()) {
      move_to_back(slot->second);
    }
  }

  void erase(const Entry& entry) {
    if (const auto slot = slot_of(entry); slot != slots_.end()) {
      const Place place = slot->second;
      slots_.erase(slot);
      (entry.is_pinned() ? pinned_ : unpinned_).erase(place);
    }
  }

  // Erases and gives the least recently used entry, if that has been idle for `least_idle(entry)`.
  template <class LeastIdle>
  Shared evict(const LeastIdle& least_idle) {
    if (unpinned_.empty()) {
      return nullptr;
    }
    Shared oldest = unpinned_.front();
    if (Clock::now() - oldest->last_used_ < least_idle(*oldest)) {
      return nullptr;
    }
    erase(*oldest);
    return oldest;
  }

  // Evicts entries that have been idle for so long. False if that is not enough.
  bool make_room(uint64_t bytes, Duration least_idle) {
    while (!budget_.has_room(bytes)) {
      if (!evict([least_idle](const Entry&) { return least_idle; })) {
        return false;
      }
    }
    return true;
  }

 private:
  using Place = typename std::list<Shared>::iterator;

  auto slot_of(const Entry& entry) {
    const auto found = slots_.find(entry.key());
    return found != slots_.end() && found->second->get() == &entry ? found : slots_.end();
  }

  void move_to_back(Place place) {
    if (!(*place)->is_pinned()) {
      unpinned_.splice(unpinned_.end(), unpinned_, place);
    }
  }

  ByteBudget budget_;
  std::list<Shared> pinned_;
  std::list<Shared> unpinned_;  // Least recently used first.
  std::map<Key, Place> slots_;
};

}  // namespace stokefs
