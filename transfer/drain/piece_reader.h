// Reads a file of the round under way from start to end, a piece ahead. For one thread at a time.
#pragma once

#include "client/volume/blocking_volume.h"

namespace stokefs::drain {

class PieceReader {
 public:
  struct Piece {
    uint64_t offset = 0;
    Buffer bytes;  // Empty at the end.
  };

  // `on_progress` is told of each piece, and may end the reading with an error.
  PieceReader(scratch::BlockingVolume& client, const scratch::MirrorData& file,
              std::function<Result<void>(uint64_t bytes)> on_progress)
      : client_(client), file_(file), on_progress_(std::move(on_progress)) {}

  // Each call must give the same arguments.
  Result<Piece> next(uint64_t piece_bytes, bool skips_holes);

 private:
  void fetch(uint64_t piece_bytes);

  scratch::BlockingVolume& client_;
  const scratch::MirrorData& file_;
  std::function<Result<void>(uint64_t)> on_progress_;
  uint64_t offset_ = 0;
  std::optional<Future<scratch::Fetched>> coming_;
};

}  // namespace stokefs::drain
