// A map that knows which of its values was used least recently. Its owner decides when to evict.
#pragma once

#include <list>
#include <map>
#include <set>
#include <utility>

#include "core/result.h"

namespace stokefs {

template <class Key, class Value>
class LruMap {
 public:
  // Null if absent; else it becomes the newest. The pointer lasts until the key is erased.
  Value* use(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) {
      return nullptr;
    }
    items_.splice(items_.end(), items_, found->second);
    return &found->second->second;
  }

  // The first match among the keys from `low` to `high`, or null. It gets no newer.
  template <class Predicate>
  const Value* find_between(const Key& low, const Key& high, const Predicate& matches) const {
    for (auto at = places_.lower_bound(low); at != places_.end() && at->first <= high; ++at) {
      if (matches(at->second->second)) {
        return &at->second->second;
      }
    }
    return nullptr;
  }

  Value& put(const Key& key, Value value) {
    erase(key);
    items_.emplace_back(key, std::move(value));
    return places_.emplace(key, std::prev(items_.end())).first->second->second;
  }

  void erase(const Key& key) {
    if (const auto place = places_.extract(key)) {
      items_.erase(place.mapped());
    }
  }

  Value& oldest() {
    STOKEFS_CHECK(!items_.empty());
    return items_.front().second;
  }

  void erase_oldest() {
    STOKEFS_CHECK(!items_.empty());
    erase(items_.front().first);
  }

  [[nodiscard]] std::set<Key> keys() const {
    std::set<Key> all;
    for (const auto& [key, place] : places_) {
      all.insert(all.end(), key);
    }
    return all;
  }

  [[nodiscard]] size_t size() const { return items_.size(); }
  [[nodiscard]] bool empty() const { return items_.empty(); }

 private:
  using Items = std::list<std::pair<Key, Value>>;

  Items items_;  // Oldest first.
  std::map<Key, typename Items::iterator> places_;
};

}  // namespace stokefs
