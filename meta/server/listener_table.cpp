#include "meta/server/listener_table.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxListeners = 65536;  // Of one volume.
constexpr Duration kTimeToListenAgain = 5s;

}  // namespace

void ListenerTable::answer(const Volume& volume, Listener& listener) const {
  listener.since = Clock::now();
  std::exchange(listener.waiting, nullptr)
      ->reply(Result(ListenerData{.heard = {epoch_, volume.last_number}}));
}

void ListenerTable::listen(const ListenerData& request, const std::shared_ptr<Exchange>& exchange) {
  Volume& volume = volumes_[request.volume];
  if (volume.listeners.size() >= kMaxListeners && !volume.listeners.contains(request.member)) {
    exchange->refuse(fail(Errc::busy, "the volume has too many mounts"));
    return;
  }
  const bool is_known = request.heard.high == epoch_;
  Listener& listener = volume.listeners[request.member];
  listener = {is_known ? request.heard.low : 0, exchange, Clock::now()};
  if (!is_known || listener.heard != volume.last_number) {
    answer(volume, listener);
  }
  release_announcers(volume);
}

void ListenerTable::announce(const ListenerData& request, bool is_older,
                             const std::shared_ptr<Exchange>& exchange) {
  Volume& volume = volumes_[request.volume];
  volume.last_number = ++last_number_;
  volume.announcements.push_back({volume.last_number, request.member,
                                  began_ + (is_older ? kTimeToListenAgain : 0s), exchange});
  for (auto& [member, listener] : volume.listeners) {
    if (listener.waiting && member != request.member && listener.waiting->is_abandoned()) {
      listener.heard = UINT64_MAX;
    } else if (listener.waiting && member != request.member) {
      answer(volume, listener);
    }
  }
  release_announcers(volume);
}

void ListenerTable::release_announcers(Volume& volume) {
  std::erase_if(volume.announcements, [&](const Announcement& announcement) {
    const bool is_heard =
        Clock::now() >= announcement.not_before &&
        std::ranges::all_of(volume.listeners, [&](const auto& each) {
          return each.first == announcement.member || each.second.heard >= announcement.number;
        });
    if (is_heard) {
      announcement.exchange->reply(Result(wire::EmptyData()));
    }
    return is_heard;
  });
}

void ListenerTable::tick() {
  const Deadline now = Clock::now();
  for (auto& [id, volume] : volumes_) {
    std::erase_if(volume.listeners, [now](const auto& each) {
      const Listener& listener = each.second;
      return listener.waiting ? listener.waiting->is_abandoned()
                              : now - listener.since > kTimeToListenAgain;
    });
    for (auto& [member, listener] : volume.listeners) {
      if (listener.waiting && now - listener.since >= meta_rpc::kLongestWatch) {
        answer(volume, listener);
      }
    }
    release_announcers(volume);
  }
  std::erase_if(volumes_, [](const auto& each) {
    return each.second.listeners.empty() && each.second.announcements.empty();
  });
}

}  // namespace stokefs::scratch
