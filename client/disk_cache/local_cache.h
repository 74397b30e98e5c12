// Reads blobs through a cache on the node's own disk. What the cache lacks, for whatever reason,
// comes from the next source, so its faults cost only speed. Belongs to one event loop.
#pragma once

#include <deque>

#include "client/disk_cache/cache_directory.h"
#include "client/read/blob_source.h"
#include "core/work_pool.h"

namespace stokefs {

class LocalCache {
 public:
  struct Sources {
    BlobSource next;
    BlobSource stores;  // For what serve() lacks.
    std::function<bool(const Id& version, const Id& blob)> is_kept_elsewhere;
    std::function<CacheDirectory::IsSpare()> spare_blobs;
  };

  // Reads wait for their turn while those under way hold `budget_bytes`.
  LocalCache(EventLoop& loop, Sources sources, const CacheOptions& options, uint64_t budget_bytes);

  // As a BlobSource.
  void read(const Id& version, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
            Callback<Buffer> done);

  // Likewise, for blobs that this cache keeps for all its peers. It gives way to read(), and
  // refuses a miss that it has no room for.
  void serve(const Id& version, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
             Callback<Buffer> done);

  // From now on, blocks are kept with the proofs that this has for them. serve() gives only such
  // blocks, and puts their proofs back there.
  void keep_proofs(SharedProofs proofs) { proofs_ = std::move(proofs); }

  // A version counts as in use for a while after it is read or held. A removed one is released.
  void hold(const Id& version) { last_read_[version] = Clock::now(); }
  void release(const Id& version) { last_read_.erase(version); }

  // Whether the versions in use fit together, by the sizes that it has been told.
  void note_size(const Id& version, uint64_t bytes) { sizes_[version] = bytes; }
  [[nodiscard]] bool has_room_for_all() const;

  [[nodiscard]] const CacheOptions& options() const { return options_; }
  [[nodiscard]] bool is_locked_out() const { return is_locked_out_; }  // Another mount writes.
  [[nodiscard]] uint64_t hit_bytes() const { return hit_bytes_; }
  [[nodiscard]] uint64_t serving_bytes() const { return served_budget_.used_bytes(); }
  [[nodiscard]] uint64_t writing_bytes() const { return writing_budget_.used_bytes(); }

  // Fetched, and then not written, for whatever reason.
  [[nodiscard]] uint64_t unkept_bytes() const { return unkept_bytes_; }

 private:
  struct Read;
  using SharedRead = std::shared_ptr<Read>;

  void start(const SharedRead& read);
  void touch(const Id& version);
  void admit();
  void look_up(const SharedRead& read, const ByteBudget& budget);
  void on_looked_up(const SharedRead& read);
  void on_fetched(const SharedRead& read, const Result<Buffer>& fetched);
  void keep(const SharedRead& read, const Buffer& fetched);
  Result<uint64_t> write_gaps(const Read& read, Bytes fetched, const std::set<Id>& spared,
                              const CacheDirectory::IsSpare& is_spare);
  void watch();
  void release_slow_misses();
  void bypass(Read& read);
  void complain(const Error& error);
  [[nodiscard]] std::set<Id> in_use() const;

  Sources sources_;
  CacheOptions options_;
  SharedProofs proofs_;
  uint64_t hit_bytes_ = 0;
  uint64_t unkept_bytes_ = 0;
  std::map<Id, Deadline> last_read_;
  std::map<Id, Deadline> next_touch_;
  std::map<Id, uint64_t> sizes_;

  // A read waits, is looked up and, if it misses, is fetched and written. The last three count
  // against the budget.
  std::multimap<Deadline, SharedRead> waiting_;  // In the order of their turns.
  std::set<SharedRead> looking_;
  std::set<SharedRead> fetching_;
  ByteBudget budget_;
  ByteBudget fetching_budget_{budget_, ByteBudget::kUnlimited};
  ByteBudget writing_budget_{budget_, budget_.limit_bytes()};

  // Served reads have a budget of their own, or two nodes' misses could wait for each other.
  std::deque<SharedRead> waiting_served_;
  ByteBudget served_budget_{budget_.limit_bytes() / 2};
  Deadline is_full_until_;
  bool is_locked_out_ = false;

  Deadline bypass_until_;
  Timer watchdog_;
  Deadline next_complaint_;
  bool told_of_damage_ = false;

  CacheDirectory room_;  // The writer's alone, as is the next member.
  Deadline resume_writing_;
  WorkPool readers_;
  WorkPool writer_;
  Lifetime lifetime_;
};

}  // namespace stokefs
