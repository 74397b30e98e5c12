// Tells the metadata service which versions this client is using, so that `rm` and `stage` can
// warn. Belongs to its clients' loop.
#pragma once

#include <map>

#include "client/clients.h"

namespace stokefs {

class UseReporter {
 public:
  UseReporter(Clients& clients, const Id& client);

  // In use for meta_rpc::kUseTime from now; and until release().
  void touch(const Id& version) { use_until(version, Clock::now() + meta_rpc::kUseTime); }
  void hold(const Id& version) { use_until(version, Deadline::max()); }

  // Says it all again, for a service that may have restarted.
  void report();

  // Says that nothing is in use, and waits briefly for that to be heard; the first runs the loop.
  void release();
  void release(Action done);

 private:
  void use_until(const Id& version, Deadline until);

  Clients& clients_;
  Id client_;
  std::map<Id, Deadline> used_until_;
  Timer next_report_;
};

}  // namespace stokefs
