#include "transfer/stage/file_sender.h"

#include <algorithm>

#include "transfer/source/holes.h"

namespace stokefs {
namespace {

// Parts take stripes of the tree in turn, so that changes in one place are shared out too.
constexpr uint64_t kMaxStripeWeight = 64 * kMiB;

// Opening a file takes about as long as reading this much.
constexpr uint64_t kChunkWeight = 16 * kKiB;

}  // namespace

Result<void> FileSender::visit_chunks(const Visit& visit) {
  if (!intake_.has_plain_files()) {
    return {};
  }
  return tree_.walk([&](const TreeEntry& entry) -> Result<void> {
    const Found& found = entry.settled.found;
    if (!entry.has_data || found.facts.is(Facts::unpacked)) {
      return {};
    }
    const FileChunks file = entry.settled.chunks();
    for (uint64_t number = 0; number < std::max<uint64_t>(file.count(), 1); ++number) {
      if (!is_hole(found.holes, number)) {
        TRY(visit(entry.settled, number, file.at(number)));
      }
    }
    return {};
  });
}

Result<void> FileSender::visit_unclaimed(const Visit& visit) {
  uint64_t weight = 0;
  if (parts_ > 1 && stripe_ == 0) {
    TRY(visit_chunks([&](const Settled&, uint64_t, const ChunkNote& note) {
      weight += kChunkWeight + note.length;
      return Result<void>();
    }));
    const uint64_t rounds = divide_up(weight + 1, kMaxStripeWeight * parts_);
    stripe_ = divide_up(std::exchange(weight, 0) + 1, rounds * parts_);
  }
  return visit_chunks([&](const Settled& file, uint64_t number, const ChunkNote& note) {
    const bool is_ours = parts_ == 1 || weight / stripe_ % parts_ == part_;
    weight += kChunkWeight + note.length;
    return is_ours && !ledger_.claim_by_stamp(note) ? visit(file, number, note) : Result<void>();
  });
}

Result<Need> FileSender::survey() {
  Need need;
  TRY(visit_unclaimed([&](const Settled& file, uint64_t number, const ChunkNote& note) {
    need.most_bytes += note.length;
    need.least_bytes += ledger_.may_have(note) ? 0 : note.length;
    return number == 0 ? intake_.source_of(file.found.facts).check_not_archived(file.found)
                       : Result<void>();
  }));
  return need;
}

Result<void> FileSender::send(Packer& packer) {
  Packer::Lane lane(packer);
  TRY(visit_unclaimed([&](const Settled& file, uint64_t number, const ChunkNote& note) {
    return lane.add({.note = note,
                     .file_offset = number * kChunkBytes,
                     .source = &intake_.source_of(file.found.facts),
                     .file = std::make_shared<const Found>(file.found)});
  }));
  TRY(lane.flush());
  return packer.finish();
}

Result<void> FileSender::plan(BlobPlanner& planner) {
  return visit_unclaimed([&](const Settled& file, uint64_t number, const ChunkNote& note) {
    return planner.add(file.found, number * kChunkBytes, note);
  });
}

}  // namespace stokefs
