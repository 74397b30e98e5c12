#include "client/volume/chores.h"

#include "client/volume/fetch.h"

namespace stokefs::scratch {

void Chores::start() {
  if (!std::exchange(is_busy_, true)) {
    take_next();
  }
}

void Chores::take_next() {
  outbox_.link().call(kTakeChore, {}, [this](const Result<MapData>& chore) {
    if (!chore || chore->inode == 0) {
      is_busy_ = false;
    } else if (chore->extents.empty()) {
      take_next();
    } else {
      read_extents(outbox_.link(), chore->extents, Lane::bulk,
                   [this, chore](const Result<Buffer>& bytes) {
                     is_busy_ = bytes && bytes->size() <= kMaxBlobBytes;
                     if (is_busy_) {
                       copy(*chore, *bytes);
                     }
                   });
    }
  });
}

void Chores::copy(const MapData& chore, const Buffer& bytes) {
  BlobBuilder blob;
  for (const ExtentData& extent : chore.extents) {
    blob.add(extent.offset, bytes.bytes().subspan(blob.length(), extent.length));
  }
  const CommitRequestData request{
      .inode = chore.inode, .extents = blob.extents(), .basis = chore.version};
  const Callback<void> finish = [this, id = blob.id()](const Result<void>& outcome) {
    is_busy_ = false;
    outcome ? start() : outbox_.discard(id);
  };
  outbox_.send(blob, [this, request, finish](const Result<void>& sent) {
    sent ? outbox_.link().call(kCommit, request, outcome_to(finish)) : finish(sent);
  });
}

}  // namespace stokefs::scratch
