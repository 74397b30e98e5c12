// Holds file data that has been fetched ahead, until it has been read. Mounts, volumes and the
// library all read through one. They decide what to fetch ahead, by the policies of prefetch.h.
// Belongs to one event loop. A callback may run inside the call.
#pragma once

#include <deque>

#include "core/buffer.h"
#include "core/id.h"
#include "core/loading_cache.h"
#include "store/client/store_link.h"

namespace stokefs {

// Bytes that do not change: those of a version's segment, or of one version of a volume's file.
struct ByteStream {
  using Name = std::pair<Id, uint64_t>;

  // Gives fewer bytes only where the stream ends.
  using Fetch = std::function<void(uint64_t begin, uint64_t end, Lane, Deadline, Callback<Buffer>)>;

  Name name;
  Fetch fetch;
};

class ReadCache {
 public:
  // A part of a stream that is fetched in one piece. Those of one stream never overlap.
  class Range : public CacheEntry<std::pair<ByteStream::Name, uint64_t>> {
   public:
    Range(const ByteStream::Name& stream, uint64_t first, uint64_t last, Deadline deadline)
        : CacheEntry({stream, last}), begin(first), end(last), deadline_(deadline) {}

    const uint64_t begin;
    const uint64_t end;

    // For whoever keeps track of the range. With these it stays, though it has been read, until it
    // is forgotten or evicted.
    std::function<Duration()> least_idle;  // In place of the cache's.
    std::function<void(bool has_expired)> on_evicted;

    [[nodiscard]] bool is_loading() const { return !outcome_; }

   private:
    friend class ReadCache;

    Deadline deadline_;
    std::optional<Result<Buffer>> outcome_;
    uint64_t unread_bytes_ = end - begin;
  };
  using SharedRange = std::shared_ptr<Range>;

  // Runs after the readers that waited for the range, even if the fetch has failed.
  using OnLoaded = std::function<void(const SharedRange&, const Result<Buffer>&)>;

  struct Options {
    uint64_t budget_bytes = 0;

    // Shuffled reads defeat eviction by age alone: they would evict each range before it is used.
    // So what is here stays while it is being read, and other reads go without.
    Duration least_idle = 2s;

    uint64_t loading_bytes = 16 * kMiB;  // With so many on their way for each store, fetches wait.
  };

  // `breadth` is as a StoreClient's. So many times as much may be on its way as for one store.
  ReadCache(const Options& options, std::function<uint64_t()> breadth)
      : options_(options), breadth_(std::move(breadth)), ranges_(options.budget_bytes) {}

  // A part of another cache's budget, with its own queue and its own order of eviction. It makes
  // room in the whole first, and the whole never evicts from it.
  ReadCache(ReadCache& whole, const Options& options)
      : options_(options),
        breadth_(whole.breadth_),
        whole_(&whole),
        ranges_(whole.budget(), options.budget_bytes) {}

  // Gives the bytes as parts, in order. What is not here, or could not be fetched ahead, is fetched
  // for this read alone.
  void read(const ByteStream& stream, uint64_t begin, uint64_t end, Deadline deadline,
            Callback<std::vector<Buffer>> done);

  // The first range that has any of these bytes, or null.
  [[nodiscard]] SharedRange find(const ByteStream::Name& stream, uint64_t begin,
                                 uint64_t end) const;

  // As find(), for bytes that a reader is about to reach. Their range's idle time starts again.
  bool keep(const ByteStream::Name& stream, uint64_t begin, uint64_t end);

  // Gives bytes that lie within the range, or the error of its fetch. If the range is woken while
  // it loads, that is an error too.
  void take(const SharedRange& range, uint64_t begin, uint64_t end, Callback<Buffer> done);

  // For bytes of which find() gives none. Null if there is no room. The fetch waits for its turn if
  // much is on its way; a caller that would rather go without asks can_load() first.
  SharedRange prefetch(const ByteStream& stream, uint64_t begin, uint64_t end, Deadline deadline,
                       OnLoaded on_loaded = nullptr);
  [[nodiscard]] bool can_load(uint64_t bytes) const;
  [[nodiscard]] uint64_t loading_bytes() const { return loading_.used_bytes(); }

  // If its fetch is waiting for its turn, it begins now.
  void hurry(const Range& range);

  // For bytes that are at hand, as all of a new stream. It takes the room for granted.
  SharedRange insert(const ByteStream::Name& stream, Buffer bytes);

  // Counts bytes as read. A range goes once all of it has been read, and it is not pinned.
  void consume(Range& range, uint64_t bytes);
  static void expect_at_most(Range& range, uint64_t unread_bytes);  // For a pinned range.
  void pin(Range& range) { ranges_.pin(range); }
  void unpin(Range& range);

  // For a stream that has changed or gone. Reads that have begun still get what they wait for.
  void forget(const ByteStream::Name& stream);

  [[nodiscard]] const ByteBudget& budget() const { return ranges_.budget(); }

  // Evicts ranges that have been idle for long enough. False if that does not make the room.
  bool make_room(uint64_t bytes);

  // Evicts every range that has been idle for so long.
  void expire(Duration idle);

 private:
  struct Load {
    SharedRange range;
    ByteStream::Fetch fetch;
    OnLoaded on_loaded;
    ByteBudget::Charge in_flight;
  };

  void read_part(const ByteStream& stream, const SharedRange& range, uint64_t begin, uint64_t end,
                 Deadline deadline, Callback<Buffer> done);
  void serve(Range& range, uint64_t begin, uint64_t end, const Callback<Buffer>& done);
  void load_queued();
  void begin_load(const std::shared_ptr<Load>& load);
  void finish(Load& load, Result<Buffer> outcome);

  Options options_;
  std::function<uint64_t()> breadth_;
  ReadCache* whole_ = nullptr;
  LoadingCache<Range> ranges_;
  ByteBudget loading_;
  std::deque<std::shared_ptr<Load>> queue_;
  Lifetime lifetime_;
};

}  // namespace stokefs
