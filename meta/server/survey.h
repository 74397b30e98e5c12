// Goes through the blobs of all published versions and volumes, a slice at a time, to find out
// which are degraded or lost and which blobs need repair. Belongs to one event loop.
#pragma once

#include "meta/server/repair_queue.h"

namespace stokefs {

namespace scratch {
class VolumeTable;
}

class Survey {
 public:
  struct Findings {
    Deadline begun;
    std::map<Id, wire::HealthData> ailing;  // By version or volume.
    std::map<Id, std::string> obstacles;    // By retiring store.
    bool is_all_well = true;
    bool missed_uploads = false;
  };

  Survey(EventLoop& loop, const BlobTable& blobs, const StoreTable& stores,
         const VersionTable& versions, const scratch::VolumeTable& volumes, RepairQueue& repairs);

  // Has a pass begin after now: inside this call, unless one is under way or has just been.
  void request();
  void on_publication();

  // Of the last whole pass.
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  struct Pass {
    Findings findings;
    std::vector<Id> versions;  // Still to do, the present one last.
    Id after;
    Duration work{};
  };

  void schedule();
  void begin();
  void go_on();
  void log_changes() const;
  Result<void> look_at_slice();
  void look_at(const Id& blob, const BlobRecord& record, const Standings& standings);

  const BlobTable& blobs_;
  const StoreTable& stores_;
  const VersionTable& versions_;
  const scratch::VolumeTable& volumes_;
  RepairQueue& repairs_;

  Findings findings_;
  Pass pass_;
  bool is_under_way_ = false;
  bool is_requested_ = false;
  Deadline ended_;
  Timer next_;
};

}  // namespace stokefs
