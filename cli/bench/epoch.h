// One epoch, as a data loader does it: lists a tree, then opens, fstats, reads and closes every
// file in shuffled order. Plain POSIX calls, with no hint, so it measures any file system alike.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace stokefs {

struct Totals {
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t sum = 0;  // The same for any way of reading the same bytes from the same places.

  // `place` tells this piece from every other one.
  void add(Bytes piece, uint64_t place);
  void add(const Totals& other);
};

struct EpochOptions {
  size_t readers = 1;
  uint64_t seed = 0;
  uint64_t max_files = UINT64_MAX;
  size_t read_bytes = 1 * kMiB;
  int open_flags = 0;

  // Called by a reader before and after each file. Once `before_file` gives false the epoch ends.
  std::function<bool()> before_file = [] { return true; };
  std::function<void()> after_file = [] {};
};

// The paths of the regular files, sorted. Follows no symbolic link. Ends early once `goes_on` gives
// false.
Result<std::vector<std::string>> list_files(
    const Path& tree, const std::function<bool()>& goes_on = [] { return true; });

// The order in which read_shuffled takes so many files.
std::vector<size_t> shuffled_order(size_t files, const EpochOptions& options);

Result<Totals> read_shuffled(const std::vector<std::string>& files, const EpochOptions& options);

// Runs `work(reader's number, its totals)` on that many threads, and adds up.
Result<Totals> run_readers(size_t readers,
                           const std::function<Result<void>(size_t, Totals&)>& work);

}  // namespace stokefs
