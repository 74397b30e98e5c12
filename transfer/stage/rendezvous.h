// How the parts of one stage meet. Each has an upload of its own and sends its share; the first
// then shares the others' blobs, as if it resumed them, and publishes. Parts count for one another
// only if their sources' states are equal. Blocks.
#pragma once

#include "transfer/stage/intake.h"
#include "transfer/stage/lease.h"
#include "transfer/stage/ledger.h"

namespace stokefs {

class Rendezvous {
 public:
  struct Meeting {
    std::optional<wire::VersionInfoData> published;
    std::vector<wire::UploadStateData> others;  // For the first part, if it has yet to publish.
  };

  // `before` is the newest version from before this part began, if any.
  Rendezvous(ClusterThread<>& thread, StageContext& context, Lease& lease, Intake& intake,
             const wire::VersionInfoData* before)
      : thread_(thread), context_(context), lease_(lease), intake_(intake), before_(before) {}

  // This part's archives: of much the same size as each other part's.
  [[nodiscard]] std::vector<const ArchiveJob*> own_archives() const;

  // So that nothing is evicted unless every share fits, the first part makes room for all before
  // any sends. It is given the room that they need; the others wait for it, and are given 0.
  Result<uint64_t> add_up_needs(uint64_t stored_bytes);

  // Once its share is sent.
  Result<Meeting> meet(const Ledger& ledger);

  // The version, if some stage of the same sources has published it since this one began.
  Result<std::optional<wire::VersionInfoData>> publication();

  // Lists the members of another part's archives, and claims their chunks.
  Result<void> take_members(const wire::UploadStateData& other, Ledger& ledger);

 private:
  struct Roll;

  // Until the parts that are there are `ready`, or the version is published. Errc::interrupted if a
  // part stays away, since that is worth resuming.
  using Parts = std::vector<wire::UploadStateData>;
  Result<Meeting> await(const std::function<bool(const Parts&)>& ready);

  Result<uint32_t> put_members(const Ledger& ledger);
  Roll call_roll(const wire::UploadsData& uploads);

  ClusterThread<>& thread_;
  StageContext& context_;
  Lease& lease_;
  Intake& intake_;
  const wire::VersionInfoData* before_;
  std::set<Id> dissenters_;
};

}  // namespace stokefs
