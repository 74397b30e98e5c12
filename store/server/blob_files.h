// A store's blobs, without blocking: reads go through the event loop, and the rest through threads.
// Belongs to that loop. Its callers bound how much work they have waiting.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/lru_map.h"
#include "core/work_pool.h"
#include "store/server/blob_directory.h"
#include "store/server/fair_queue.h"

namespace stokefs {

class Exchange;

class BlobFiles {
 public:
  // Reads are held to the bandwidth, and so, apart from them, are writes.
  BlobFiles(EventLoop& loop, std::unique_ptr<BlobDirectory> directory,
            std::optional<uint64_t> max_bytes_per_s);

  struct Asker {
    FairQueue::SharedFlow flow;
    Urgency urgency{};
    std::shared_ptr<const Exchange>
        exchange;  // If any, the work is skipped once that is abandoned.
  };

  // Checks every block first. With no flow, it is the store's own work.
  void write(const Asker& asker, const BlobHeader& header, const Buffer& sealed,
             Callback<void> done);

  // Gives sealed blocks, unchecked. Blocks that the file lacks come as zeros, which fail the check.
  void read(const Asker& asker, const Id& blob, uint32_t first, uint32_t count,
            Callback<Buffer> done);
  void owner_of(const Id& blob, Callback<Id> done);

  void set_speed(uint64_t bytes_per_s);
  [[nodiscard]] uint64_t queued_bytes() const {
    return reads_.waiting_bytes() + writes_.waiting_bytes();
  }

  // After remove(), writes of the blobs are refused until admit_again(). After drop() one may come
  // back.
  void remove(const std::vector<Id>& blobs, Callback<void> done);
  void drop(const std::vector<Id>& blobs, Callback<void> done);
  void admit_again(const std::vector<Id>& blobs) {
    std::ranges::for_each(blobs, [this](const Id& blob) { removed_.erase(blob); });
  }
  [[nodiscard]] bool was_removed(const Id& blob) const { return removed_.contains(blob); }

  void examine(const std::vector<Id>& blobs, Depth depth,
               const std::function<void(std::vector<Examined>)>& done);
  void list(unsigned folder, Callback<std::vector<Id>> done);
  void any_blob(Callback<Id> done);

  [[nodiscard]] const BlobDirectory& directory() const { return *directory_; }

 private:
  struct OpenFile {
    Fd fd;
    Id owner;
    Duration changed{};  // Its ctime when it was opened.
  };
  using OpenBlob = std::shared_ptr<OpenFile>;

  void write_now(const BlobHeader& header, const Buffer& sealed, Callback<void> done);
  void read_now(const Id& blob, uint32_t first, uint32_t count, Callback<Buffer> done);
  void open(const Id& blob, Callback<OpenBlob> done);

  EventLoop& loop_;
  std::unique_ptr<BlobDirectory> directory_;
  size_t max_open_;
  LruMap<Id, OpenBlob> open_;
  std::unordered_map<Id, std::vector<Callback<OpenBlob>>> opening_;

  // A failed stage's write can arrive after the order to delete its blob.
  std::unordered_set<Id> removed_;
  std::deque<Id> removed_order_;

  FairQueue reads_;
  FairQueue writes_;
  FairQueue::SharedFlow own_reads_ = std::make_shared<FairQueue::Flow>();
  FairQueue::SharedFlow own_writes_ = std::make_shared<FairQueue::Flow>();
  Lifetime lifetime_;
  WorkPool examiners_;
  WorkPool openers_;
  WorkPool writers_;
};

}  // namespace stokefs
