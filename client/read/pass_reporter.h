// Tells the metadata service how this mount's pass over one version's small files is going, and so
// learns how many mounts divide the version among them. Belongs to the cluster's loop.
#pragma once

#include "client/read/prefetch.h"
#include "meta/protocol/meta_client.h"

namespace stokefs {

class PassReporter : public std::enable_shared_from_this<PassReporter> {
 public:
  // It must be held by a shared_ptr.
  PassReporter(MetaClient& meta, const Id& client, const Id& version)
      : meta_(meta), report_{.client = client, .version = version} {}

  // Gives the last that was heard.
  Cohort on_miss(Deadline now);

 private:
  void send(Deadline now);
  [[nodiscard]] Duration interval(Deadline now) const;

  MetaClient& meta_;
  wire::PassReportData report_;  // The last that was sent.
  uint64_t misses_ = 0;
  Cohort cohort_;
  Deadline began_;
  Deadline resumed_;  // After its last pause.
  Deadline last_miss_;
  Deadline last_sent_;
  bool is_sending_ = false;
};

}  // namespace stokefs
