#include "client/volume/compactor.h"

#include "client/volume/fetch.h"

namespace stokefs::scratch {

void Compactor::start() {
  if (!std::exchange(is_busy_, true)) {
    take_next();
  }
}

void Compactor::take_next() {
  outbox_.link().call(
      kTakeCompaction, {}, lifetime_.guard([this](const Result<MapData>& compaction) {
        if (!compaction || compaction->inode == 0) {
          is_busy_ = false;
        } else if (compaction->extents.empty()) {
          take_next();
        } else {
          read_extents(outbox_.link(), source_of(outbox_.link().clients().stores()),
                       compaction->extents, Lane::bulk,
                       lifetime_.guard([this, compaction](const Result<Buffer>& bytes) {
                         is_busy_ = bytes && bytes->size() <= kMaxBlobBytes;
                         if (is_busy_) {
                           copy(*compaction, *bytes);
                         }
                       }));
        }
      }));
}

void Compactor::copy(const MapData& compaction, const Buffer& bytes) {
  BlobBuilder blob;
  for (const ExtentData& extent : compaction.extents) {
    blob.add(extent.offset, bytes.bytes().subspan(blob.length(), extent.length));
  }
  const CommitRequestData request{
      .inode = compaction.inode, .extents = blob.extents(), .basis = compaction.version};
  const Callback<void> finish =
      lifetime_.guard([this, id = blob.id()](const Result<void>& outcome) {
        is_busy_ = false;
        outcome ? start() : outbox_.discard(id);
      });
  outbox_.send(blob, [this, request, finish](const Result<void>& sent) {
    sent ? outbox_.link().call(kCommit, request, outcome_to(finish)) : finish(sent);
  });
}

}  // namespace stokefs::scratch
