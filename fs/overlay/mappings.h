// The files that could be written through a mapping. The kernel writes those back in whole pages,
// which would undo other nodes' writes. So while a descriptor that can read and write is open, the
// volume's file system *follows* the file's pages, and stores only the bytes that have changed.
//
// An overlay with local locks hears of no open, and follows nothing.
#pragma once

#include "fs/overlay/common.h"

namespace stokefs::overlay {

class Mappings {
 public:
  using ReadOriginal = scratch::MappedPages::ReadOriginal;

  explicit Mappings(scratch::FileSystem& files) : files_(files) {}

  // `original` is for a file of the dataset that has no copy yet.
  void add(uint64_t node, uint64_t descriptor, ReadOriginal original = nullptr);
  void remove(uint64_t node, uint64_t descriptor);

  // Until its last descriptor goes, the file's mappings stay as this node has them. LMDB keeps each
  // node's readers in one.
  void make_private(uint64_t node);

  // The kernel may give up a private file's pages and read them again, when the volume has another
  // node's. So those that it has written back are kept, until a change by other means.
  void keep_private_pages(uint64_t node, uint64_t offset, const Buffer& bytes);
  void forget_private_pages(uint64_t node);
  [[nodiscard]] std::vector<Buffer> with_private_pages(uint64_t node, uint64_t offset,
                                                       std::vector<Buffer> parts) const;

  // False for a mapping that an earlier worker has allowed.
  [[nodiscard]] bool knows(uint64_t node) const { return by_node_.contains(node); }
  [[nodiscard]] bool follows(uint64_t node) const;

  // Before the inode is read or written. The kernel's pages lack no other node's write up to
  // `version`.
  void follow(uint64_t node, uint64_t inode, uint64_t version, const Callback<void>& done);

  // Follows the pages until the caller releases the handle that this gives.
  void open(uint64_t inode, scratch::MappedPages::Cache cache, const Callback<uint64_t>& done);

 private:
  struct File {
    std::set<uint64_t> descriptors;
    ReadOriginal original;
    bool is_private = false;
    std::map<uint64_t, Buffer> private_pages;  // By offset.
    uint64_t handle = 0;                       // The volume's, or 0.
    std::vector<Callback<void>> waiters;       // While that is being opened.
  };

  scratch::FileSystem& files_;
  std::map<uint64_t, std::shared_ptr<File>> by_node_;
};

}  // namespace stokefs::overlay
