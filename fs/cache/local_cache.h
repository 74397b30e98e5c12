// Reads blobs through a cache on the node's own disk. What the cache lacks, for whatever reason,
// comes from the stores, so its faults cost only speed. Belongs to one event loop.
#pragma once

#include <list>

#include "core/work_pool.h"
#include "fs/cache/cache_directory.h"
#include "store/store_client.h"

namespace stokefs {

class LocalCache {
 public:
  // Reads wait for their turn while those under way hold `budget_bytes`.
  LocalCache(EventLoop& loop, StoreClient& stores, const CacheOptions& options,
             uint64_t budget_bytes);

  // As StoreClient::read.
  void read(const Id& version, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
            Callback<Buffer> done);

  // For a version that has been removed: it is the first to make way.
  void release(const Id& version) { last_read_.erase(version); }

  [[nodiscard]] bool is_writing() const { return writer_.unfinished() > 0; }
  [[nodiscard]] uint64_t hit_bytes() const { return hit_bytes_; }

 private:
  struct Read;
  using SharedRead = std::shared_ptr<Read>;

  void admit();
  void on_looked_up(const SharedRead& read);
  void on_fetched(const SharedRead& read, const Result<Buffer>& fetched);
  void keep(const SharedRead& read, const Buffer& fetched);
  void retire(const Read& read);
  void watch();
  void bypass(Read& read);
  void complain(const Error& error);
  [[nodiscard]] std::set<Id> in_use() const;

  StoreClient& stores_;
  Path directory_;
  uint64_t budget_bytes_;
  uint64_t held_bytes_ = 0;
  uint64_t hit_bytes_ = 0;
  std::map<Id, Deadline> last_read_;
  std::map<Id, Deadline> next_touch_;

  std::list<SharedRead> waiting_;
  std::set<SharedRead> looking_;
  uint64_t steps_ = 0;    // Counts finished work, so that a disk that hangs is noticed.
  bool stalled_ = false;  // Until the next step, reads go straight to the stores.
  Timer watchdog_;
  Deadline next_complaint_;

  CacheDirectory room_;  // The writer's alone, as is the next member.
  Deadline resume_writing_;
  WorkPool readers_;
  WorkPool writer_;
};

}  // namespace stokefs
