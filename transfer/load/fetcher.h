// Reads the chunks of planned blobs from their source, each once, and holds them in bounded memory.
// It gives no chunk until the metadata service has agreed that it is what was first read.
// Belongs to one event loop. A callback may run inside the call.
#pragma once

#include <deque>
#include <list>

#include "client/clients.h"
#include "core/work_pool.h"
#include "transfer/load/source_set.h"

namespace stokefs::loader {

class Fetcher {
 public:
  struct Options {
    Id version;
    Id member;
    size_t jobs = 0;
    uint64_t memory_bytes = 0;
    Duration timeout{};
    std::function<void(uint32_t number)> on_begun;  // A reader has caused a part of it to be read.
    std::function<void(const wire::PlannedChunkData&, const Result<void>&)> on_chunk;
  };

  struct Whole {
    Buffer sealed;
    uint32_t length = 0;
    std::string notes;
  };

  Fetcher(Clients& clients, SourceSet& sources, Options options);

  // Both give Errc::not_found if the blob is not this loader's to read.

  // Sealed blocks, for a reader. They go ahead of all whole blobs.
  void read(uint32_t number, uint32_t first, uint32_t count, const Callback<Buffer>& done);

  // The blob stays in memory until release().
  void read_whole(uint32_t number, const Callback<Whole>& done);
  void release(uint32_t number, bool is_stored);

  // For a begun blob that is not to be completed for now.
  void abandon(uint32_t number);

  // While it does, a blob that has been begun is not evicted, and readers wait for memory instead.
  void expect_completion(bool expects);

  // For when the loaders' shares have changed.
  void forget_idle();

 private:
  struct Chunk;
  struct Blob;
  using SharedBlob = std::shared_ptr<Blob>;
  using Chunks = std::pair<size_t, size_t>;  // From and to.

  void open(uint32_t number, const Callback<SharedBlob>& done);
  void take_recipe(const SharedBlob& blob, const Result<Reply<wire::PlannedReplyData>>& reply);
  void close(const SharedBlob& blob);
  void drop(const SharedBlob& blob);
  bool make_room();
  void resume_readers();
  void fetch(const SharedBlob& blob, Chunks chunks, WorkPool& pool, const Callback<void>& done);
  void fetch_chunk(const SharedBlob& blob, size_t number, WorkPool& pool);
  void take_chunk(const SharedBlob& blob, size_t number, Result<std::pair<Buffer, Id>> read);
  void confirm(const SharedBlob& blob, Chunks chunks, const Callback<void>& done);
  Result<void> check_confirmed(Blob& blob, Chunks chunks);
  void discard(Blob& blob, Chunk& chunk);
  [[nodiscard]] Result<Buffer> seal(const Blob& blob, Chunks chunks, uint32_t first,
                                    uint32_t count) const;

  MetaClient& meta_;
  SourceSet& sources_;
  Options options_;
  std::map<uint32_t, SharedBlob> blobs_;
  std::list<SharedBlob> idle_;  // The least recently used first.
  uint64_t held_bytes_ = 0;
  bool expects_completion_ = false;
  std::deque<Action> waiting_readers_;
  Lifetime lifetime_;
  WorkPool for_readers_;
  WorkPool in_background_;
};

}  // namespace stokefs::loader
