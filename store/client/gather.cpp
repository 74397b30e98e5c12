#include "store/client/gather.h"

#include <algorithm>
#include <numeric>

#include "store/protocol/blob.h"

namespace stokefs {
namespace {

constexpr size_t kLeastRangesToGather = 8;  // With fewer, the copy costs more than it saves.

}  // namespace

Gather::Gather(std::span<const BlobRange> wanted) : pieces_(wanted.size()) {
  std::vector<size_t> order(wanted.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t each) { return std::tie(wanted[each].blob, wanted[each].offset); });
  size_t last_start = 0;
  for (const size_t number : order) {
    const BlobRange& range = wanted[number];
    if (ranges_.empty() || ranges_.back().blob != range.blob ||
        range.offset / kBlockBytes >
            divide_up(ranges_.back().offset + ranges_.back().length, kBlockBytes)) {
      last_start += ranges_.empty() ? 0 : ranges_.back().length;
      ranges_.push_back(range);
    }
    BlobRange& last = ranges_.back();
    last.length = std::max(last.length, range.offset + range.length - last.offset);
    pieces_[number] = {last_start + (range.offset - last.offset), range.length};
    wanted_bytes_ += range.length;
  }
}

Buffer Gather::arrange(const Buffer& read) const {
  Buffer arranged(wanted_bytes_);
  size_t filled = 0;
  for (const Piece& piece : pieces_) {
    copy_bytes(read.bytes().subspan(piece.start, piece.length), arranged.bytes().subspan(filled));
    filled += piece.length;
  }
  return arranged;
}

void gather_if_worthwhile(std::vector<BlobRange>& ranges, Callback<Buffer>& done) {
  if (ranges.size() < kLeastRangesToGather) {
    return;
  }
  if (Gather gather(ranges); gather.ranges().size() <= ranges.size() / 2) {
    ranges = gather.ranges();
    done = [gather = std::move(gather), done = std::move(done)](const Result<Buffer>& read) {
      done(read ? Result(gather.arrange(*read)) : read);
    };
  }
}

}  // namespace stokefs
