// Changes to what a volume's files hold, with their times, their quota and their drain.
#pragma once

#include "meta/database/blob_table.h"
#include "meta/volume/changes.h"
#include "meta/volume/content.h"

namespace stokefs::scratch {

class Files {
 public:
  explicit Files(Transaction& txn) : txn_(txn), changes_(txn) {}

  Result<InodeData> open(const OpenRequestData& request);
  Result<void> resize(InodeData& inode, uint64_t size, bool is_by_handle);
  Result<InodeData> punch(const PunchRequestData& request);
  Result<InodeData> commit(CommitRequestData request, const BlobTable& blobs);

 private:
  [[nodiscard]] Result<void> check_not_overtaken(InodeData& inode,
                                                 const CommitRequestData& request) const;
  [[nodiscard]] Result<uint64_t> kept_version(const InodeData& inode) const;
  Result<void> adopt_blobs(Content& content, const CommitRequestData& request,
                           const BlobTable& blobs) const;
  void touch(InodeData& inode, const Time& time) const;

  Transaction& txn_;
  Changes changes_;
};

}  // namespace stokefs::scratch
