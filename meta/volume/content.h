// A file's extents, and the accounts of the blobs behind them. Its caller saves the inode.
//
// In a volume that drains, a file that is being written keeps what it had at its last close or
// fsync: extents of that version which are overwritten or cut off become its shadow.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

// Gives the inode the version, size and time of its last close or fsync.
void go_back_to_close(InodeData& inode, const UnclosedData& file);

class Content {
 public:
  // `kept_version` is the one that needs a shadow, if any.
  Content(Transaction& txn, InodeData& inode, uint64_t kept_version = 0)
      : txn_(txn), inode_(inode), kept_version_(kept_version) {}

  // A new blob is adopted before its extents are written, and is dead if none of them remains.
  void adopt(const Id& blob, uint32_t length);
  Result<void> write(std::span<const ExtentData> extents);
  Result<void> replace_with_copies(std::span<const ExtentData> copies, uint64_t basis);

  // Says whether it is done, which it may not be after `limit` extents.
  Result<bool> erase(uint64_t begin, uint64_t end, size_t limit = SIZE_MAX);
  Result<void> drop_shadow();

  [[nodiscard]] Result<bool> is_written_since(const ExtentData& range, uint64_t version) const;

  // Of the file as it is, or of the kept version.
  [[nodiscard]] Result<MapData> map(uint64_t begin, uint64_t end) const;

  // Extents that are worth copying into a new blob: inline ones where there are many, and those in
  // blobs that are largely dead. Drops the file's marks for compaction that yield none.
  Result<std::vector<ExtentData>> compaction();

 private:
  using Take = std::function<Result<void>(const ExtentData&)>;

  // Takes the parts in the range out of extents up to a version.
  Result<bool> cut(uint64_t begin, uint64_t end, uint64_t newest, size_t limit, const Take& take);
  void insert(const ExtentData& extent);
  void remove(const ExtentData& extent);
  Result<void> displace(const ExtentData& extent);
  Result<void> add_use(const Id& blob, int64_t bytes);
  Result<void> judge_adopted();
  Result<uint64_t> gather(Part part, uint64_t begin, uint64_t end,
                          std::vector<ExtentData>& into) const;

  Transaction& txn_;
  InodeData& inode_;
  uint64_t kept_version_;
  std::map<Id, BlobUseData> adopted_;
};

}  // namespace stokefs::scratch
