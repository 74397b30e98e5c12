// Archives that come in pieces, as split, zip -s and 7z -v make them.
#pragma once

#include "transfer/archive/stream.h"
#include "transfer/source/source.h"

namespace stokefs {

struct Piece {
  Source* source = nullptr;
  Found file;
};

// One file or more, read as one. Its sources must outlive it.
struct Pieces {
  std::vector<Piece> all;

  // The first's, but for the size and the stamp.
  [[nodiscard]] Found whole() const;
  [[nodiscard]] std::string shown() const;

  // For when it seems to be cut off. Empty unless it is, or is named as, an archive in pieces.
  [[nodiscard]] std::string advice() const;

  // This must outlive it.
  [[nodiscard]] FileStream open(size_t blocks_ahead) const;

  // Whether they are one archive, and not one each. Fails if only their names say so. Blocks.
  [[nodiscard]] Result<bool> belong_together() const;
};

// "all.tar.gz" for "all.tar.gz.part1". Empty unless the name goes on beyond an archive's.
std::string_view archive_of_piece(std::string_view path);
bool ends_as_first_piece(std::string_view path);

// The series of two or more paths that count up, each as their places in `paths`.
std::vector<std::vector<size_t>> find_series(std::span<const std::string> paths);

}  // namespace stokefs
