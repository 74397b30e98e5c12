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
  Rendezvous(Bridge& bridge, Lease& lease, Intake& intake, const wire::VersionInfoData* before)
      : bridge_(bridge), lease_(lease), intake_(intake), before_(before) {}

  // This part's archives: of much the same size as each other part's.
  [[nodiscard]] std::vector<const ArchiveJob*> own_archives() const;

  // Once its share is sent. Errc::interrupted if a part stays away, since that is worth resuming.
  Result<Meeting> meet(const Ledger& ledger);

  // Lists the members of another part's archives, and claims their chunks.
  Result<void> take_members(const wire::UploadStateData& other, Ledger& ledger);

 private:
  struct Roll;

  Result<uint32_t> put_members(const Ledger& ledger);
  Result<std::optional<wire::VersionInfoData>> publication();
  Roll call_roll(const wire::UploadsData& uploads);

  Bridge& bridge_;
  Lease& lease_;
  Intake& intake_;
  const wire::VersionInfoData* before_;
  std::set<Id> dissenters_;
};

}  // namespace stokefs
