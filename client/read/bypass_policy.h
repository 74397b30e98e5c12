// Decides which readers of large files bypass the page cache. No I/O happens here.
// docs/prefetching.md gives the rules in words.
//
// The way of an open file cannot be changed, and nothing says in advance how it will be read. So a
// few files are tried, and what their readers do decides for the later ones.
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include "core/bytes.h"
#include "core/clock.h"
#include "core/lru_map.h"

namespace stokefs {

constexpr uint64_t kLeastBypassBytes = 1 * kMiB;  // Of a file.

// A flag of open that means nothing else on a dataset. With it, a file is always cached.
constexpr int kOpenThroughCache = O_DSYNC;

// For how long the kernel may believe such a file's attributes, since its block size can change.
constexpr Duration kBlockSizeTime = 1s;

// How an open file is read. It is the file's handle, so it outlives a mount's worker.
enum class FileAccess : uint8_t {
  unasked,  // The kernel has opened it by itself, and caches it.
  cached,
  direct,
  direct_with_large_blocks,  // It was opened while block_bytes() was large.
};

// Judges direct reads by their size, a few dozen at a time.
class ReadSampler {
 public:
  enum class Verdict : uint8_t { none_yet, large, small };

  Verdict add(uint64_t length);

 private:
  uint64_t reads_ = 0;
  uint64_t bytes_ = 0;
};

// For one version that does not fit in memory.
class BypassPolicy {
 public:
  struct File {
    uint32_t position = 0;
    uint64_t size = 0;
  };

  struct Read {
    uint64_t offset = 0;
    uint64_t length = 0;
    FileAccess access{};
    bool is_direct = false;  // A mapping of a direct file is read through the cache.
  };

  // `reader` tells threads or processes apart. `room_bytes` is the page cache's.
  FileAccess on_open(const File& file, pid_t reader, uint64_t room_bytes, Deadline now);

  void on_read(const File& file, const Read& read, Deadline now);

  // What stat is to give as the best size for reads, which Python takes for its buffers; or 0.
  [[nodiscard]] uint64_t block_bytes() const;

 private:
  struct History {
    uint64_t read_bytes = 0;
    uint64_t next_offset = 0;
    pid_t reader = 0;         // The last that bypassed the cache,
    Deadline active;          // and when it last did.
    Deadline cached_until;    // After it was mapped, or read in small pieces.
    uint64_t kept_bytes = 0;  // Its size, once it is meant to stay in the cache.
  };

  History& history_of(const File& file);
  void note_order(History& history, const Read& read, Deadline now);
  void note_misfit(History& history, Deadline now);

  LruMap<uint32_t, History> files_;
  uint64_t kept_bytes_ = 0;

  Deadline cached_until_;
  bool is_proven_ = false;
  unsigned misfits_ = 0;  // Files, since the last large reads.
  unsigned trials_ = 0;
  Deadline last_trial_;
  ReadSampler sampler_;

  uint64_t sequential_bytes_ = 0;  // Less a penalty for each seek.
  bool has_large_blocks_ = false;
};

// For a volume. A checkpoint is loaded once, and gains nothing from the cache. If a file is opened
// again unchanged, as by a node's other ranks, those readers share their fetches through it.
class LoadPolicy {
 public:
  [[nodiscard]] bool bypasses(uint64_t file_bytes, bool was_opened_before, Deadline now) const;
  void on_direct_read(uint64_t length, Deadline now);

 private:
  ReadSampler sampler_;
  Deadline cached_until_;
};

// Every OPEN that a mount answers costs a request, and once it refuses one, the kernel opens all of
// its files by itself for good. This says when that is the cheaper way.
class OpenAllowance {
 public:
  // False if the mount is to refuse this one.
  bool spend(Deadline now);

  void on_direct_read(uint64_t bytes);

 private:
  double spent_ = 0;
  Deadline last_open_;
};

}  // namespace stokefs
