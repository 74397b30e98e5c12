// A store's blobs, without blocking: reads go through the event loop, and the rest through threads.
// Belongs to that loop. Its callers bound how much work they have waiting.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/lru_map.h"
#include "core/work_pool.h"
#include "store/blob_directory.h"

namespace stokefs {

class BlobFiles {
 public:
  BlobFiles(EventLoop& loop, std::unique_ptr<BlobDirectory> directory);

  // Checks every block first.
  void write(const BlobHeader& header, const Buffer& sealed, Callback<void> done);

  // Gives sealed blocks, unchecked. Blocks that the file lacks come as zeros, which fail the check.
  void read(const Id& blob, uint32_t first, uint32_t count, Callback<Buffer> done);

  void remove(const std::vector<Id>& blobs, Callback<void> done);
  void any_blob(Callback<Id> done);

  [[nodiscard]] const BlobDirectory& directory() const { return *directory_; }

 private:
  struct OpenFile {
    Fd fd;
    Duration changed{};  // Its ctime when it was opened.
  };
  using OpenBlob = std::shared_ptr<OpenFile>;

  void open(const Id& blob, Callback<OpenBlob> done);

  EventLoop& loop_;
  std::unique_ptr<BlobDirectory> directory_;
  size_t max_open_;
  LruMap<Id, OpenBlob> open_;
  std::unordered_map<Id, std::vector<Callback<OpenBlob>>> opening_;

  // A failed stage's write can arrive after the order to delete its blob.
  std::unordered_set<Id> removed_;
  std::deque<Id> removed_order_;

  Lifetime lifetime_;
  WorkPool openers_;
  WorkPool writers_;
};

}  // namespace stokefs
