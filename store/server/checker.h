// Reads whole blobs of a store to see whether they are sound, and reports those that are not.
// Belongs to the store's loop.
#pragma once

#include "meta/protocol/protocol.h"
#include "store/server/blob_files.h"

namespace stokefs {

using Reporter = std::function<void(wire::CopyReportData)>;

wire::CopyReportData report_of(const Examined& found);

class Checker {
 public:
  Checker(BlobFiles& files, Reporter report) : files_(files), report_(std::move(report)) {}

  // After a read has failed. Does nothing if that is known, or too much is waiting.
  void suspect(const Id& blob);

  // The check begins after this call. Its outcome is reported if the blob is damaged, or was, or
  // if `is_doubted`. The caller bounds how many it has waiting.
  void check(const Id& blob, bool is_doubted, Callback<void> done);

  // The blob has been written again, or dropped.
  void forget(const Id& blob) { damaged_.erase(blob); }

  // A client that has gone round this store may still be repeating its write. If that lands after
  // repair has dropped the copy, the metadata service must hear of it, or would never delete it.
  void after_drop(const Id& blob);
  void after_put(const Id& blob);

  // Whether it has found damage that it did not know of, since this was last asked.
  bool take_news() { return std::exchange(has_news_, false); }

 private:
  struct Waiting {
    bool is_doubted = false;
    std::vector<Callback<void>> callers;
  };

  void start_next();
  void judge(const Examined& found, bool is_doubted);

  BlobFiles& files_;
  Reporter report_;
  std::deque<Id> order_;
  std::unordered_map<Id, Waiting> waiting_;
  size_t running_ = 0;
  LruMap<Id, Deadline> damaged_;  // When it was last reported.
  LruMap<Id, bool> dropped_;
  bool has_news_ = false;
  Lifetime lifetime_;
};

}  // namespace stokefs
