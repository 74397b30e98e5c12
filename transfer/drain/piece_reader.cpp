#include "transfer/drain/piece_reader.h"

namespace stokefs::drain {

void PieceReader::fetch(uint64_t piece_bytes) {
  coming_.reset();
  if (offset_ < file_.size) {
    coming_ = client_.fetch({.inode = file_.inode,
                             .offset = offset_,
                             .length = std::min(piece_bytes, file_.size - offset_),
                             .in_round = true});
  }
}

Result<PieceReader::Piece> PieceReader::next(uint64_t piece_bytes, bool skips_holes) {
  if (offset_ == 0) {
    fetch(piece_bytes);
  }
  while (coming_) {
    const scratch::Fetched fetched = TRY(coming_->wait());
    if (fetched.version != file_.version ||
        fetched.bytes.size() != std::min(piece_bytes, file_.size - offset_)) {
      return fail(Errc::conflict, "the metadata service gave another version of the file");
    }
    const Piece piece{offset_, fetched.bytes};
    const bool skips = skips_holes && fetched.is_hole;
    offset_ = std::max(offset_ + piece.bytes.size(), skips ? fetched.next_data : 0);
    fetch(piece_bytes);
    TRY(on_progress_(piece.bytes.size()));
    if (!skips) {
      return piece;
    }
  }
  return Piece();
}

}  // namespace stokefs::drain
