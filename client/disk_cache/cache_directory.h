// The room in a node's cache: what is let in, and what makes way. All of it blocks; for one thread
// at a time. One mount writes to a cache, and others read it until that one has gone.
//
// Shuffled epochs would evict every block just before its turn, so a version in use loses nothing,
// and once such versions fill the cache nothing more is let in. Only a blob that belongs to a
// peer's cache makes way for one that belongs here.
#pragma once

#include <map>
#include <set>

#include "core/event_loop.h"
#include "core/file.h"
#include "store/protocol/proof.h"

namespace stokefs {

struct CacheOptions {
  Path directory;
  uint64_t size_bytes = 0;
  Id id;  // From CacheDirectory::identify.
};

class CacheDirectory {
 public:
  static constexpr Duration kInUseTime = 10min;  // Outlasts a pause for validation or a checkpoint.

  // Whether a blob belongs in a peer's cache. May be null.
  using IsSpare = std::function<bool(const Id& version, const Id& blob)>;

  // Makes the directory if need be, and fails unless a cache can be kept in it.
  static Result<void> prepare(const Path& directory);

  // The cache's name, by which its peers know what it keeps. One that has none takes `proposed`.
  static Id identify(const Path& directory, const Id& proposed = Id::random());

  // Where a version's CachedBlobs are.
  static Path folder_of(const Path& directory, const Id& version);

  explicit CacheDirectory(CacheOptions options);

  // Takes the cache for writing, unless that has been done, and brings it within its size.
  Result<void> claim(const std::set<Id>& in_use);

  // Keeps blocks of a blob from `first` on, and any proofs for them, if there is room or room can
  // be made; else gives false.
  Result<bool> add(const Id& version, const Id& blob, uint32_t first, Bytes blocks,
                   const std::set<Id>& in_use, const IsSpare& is_spare,
                   std::span<const Proof> proofs);

  // Marks the version as read just now, for this mount and for others.
  void touch(const Id& version, const std::set<Id>& in_use);

 private:
  struct Folder {
    uint64_t bytes = 0;
    std::filesystem::file_time_type used;
    std::vector<std::string> doomed;    // Listed once its eviction has begun.
    std::vector<std::string> unjudged;  // Blobs that may be spare,
    Deadline listed = Deadline::min();  // as of then.
  };

  Result<void> survey();
  [[nodiscard]] bool disk_has_room(uint64_t bytes) const;
  Result<bool> evict_one(const std::set<Id>& in_use, bool spares_none = false);
  Result<bool> evict_spare(const IsSpare& is_spare);
  Result<void> remove(Folder& folder, const Path& blob);
  void recount(Folder& folder, uint64_t before, uint64_t after);

  CacheOptions options_;
  Fd lock_;
  dev_t device_ = 0;
  Deadline surveyed_;
  std::map<Id, Folder> folders_;
  uint64_t used_bytes_ = 0;
  std::map<Id, Fd> marks_;  // Shared locks on the folders of versions in use.
};

}  // namespace stokefs
