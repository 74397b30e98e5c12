// Lets one mount of a volume wait until the others have caught up with a change. In memory only:
// each keeps a request waiting here. Belongs to one event loop.
#pragma once

#include <deque>
#include <map>

#include "meta/protocol/volume_protocol.h"
#include "transport/rpc_server.h"

namespace stokefs::scratch {

class ListenerTable {
 public:
  void listen(const ListenerData& request, const std::shared_ptr<Exchange>& exchange);

  // The mounts of a volume that `is_older` than this table may have yet to come back.
  void announce(const ListenerData& request, bool is_older,
                const std::shared_ptr<Exchange>& exchange);

  void tick();

 private:
  struct Listener {
    uint64_t heard = 0;
    std::shared_ptr<Exchange> waiting;
    Deadline since;  // It asked, or was answered.
  };

  struct Announcement {
    uint64_t number = 0;
    Id member;
    Deadline not_before;
    std::shared_ptr<Exchange> exchange;
  };

  struct Volume {
    std::map<Id, Listener> listeners;
    std::deque<Announcement> announcements;
    uint64_t last_number = 0;
  };

  void answer(const Volume& volume, Listener& listener) const;
  static void release_announcers(Volume& volume);

  const uint64_t epoch_ = Id::random().high;
  const Deadline began_ = Clock::now();
  uint64_t last_number_ = 0;
  std::map<Id, Volume> volumes_;
};

}  // namespace stokefs::scratch
