// A volume's names, attributes and extended attributes, by POSIX's rules. Permissions are the
// kernel's to check.
#pragma once

#include "meta/volume/changes.h"

namespace stokefs::scratch {

constexpr size_t kEntriesPerPage = 256;

class DirectoryTree {
 public:
  explicit DirectoryTree(Transaction& txn) : txn_(txn), changes_(txn) {}

  void make_root(uint32_t uid, uint32_t gid);

  [[nodiscard]] Result<std::optional<EntryData>> find(uint64_t parent, std::string_view name) const;
  [[nodiscard]] Result<InodeData> stat(const PlaceData& place) const;
  [[nodiscard]] Result<ListingData> list(const ListRequestData& request,
                                         size_t most = kEntriesPerPage) const;

  // Empty for the root, and none for a directory that has been removed.
  [[nodiscard]] Result<std::optional<std::string>> path_of(uint64_t directory) const;

  Result<InodeData> make(const MakeRequestData& request);
  Result<InodeData> link(const LinkRequestData& request);
  Result<void> remove(const PlaceData& place, bool is_directory);
  Result<void> rename(const RenameRequestData& request);

  // All but the size.
  Result<void> set(InodeData& inode, const SetRequestData& request);

  // Gives an inode all the attributes that it had. A file may only grow.
  Result<InodeData> restore(const MirrorData& mirror);

  // With no name, gives all names, each ended by a zero byte.
  [[nodiscard]] Result<TextData> xattr(const PlaceData& place) const;
  Result<void> set_xattr(const XattrRequestData& request, bool removes);

  // Clears away a file that has no name and is open nowhere. Says whether that is done.
  Result<bool> reclaim(uint64_t number);

 private:
  [[nodiscard]] Result<InodeData> directory(uint64_t number) const;
  [[nodiscard]] Result<EntryData> entry(uint64_t parent, std::string_view name) const;
  [[nodiscard]] Result<size_t> depth_of(uint64_t folder) const;
  [[nodiscard]] Result<void> check_depth(uint64_t parent, const InodeData& folder) const;
  [[nodiscard]] Result<void> check_is_outside(uint64_t place, const EntryData& moved) const;
  [[nodiscard]] Result<void> check_replaceable(const EntryData& victim, bool by_directory) const;
  Result<void> inherit_acl(uint64_t folder, uint32_t masked_bits, InodeData& inode);
  Result<void> count_entry(uint64_t parent, const EntryData& entry, int step);
  Result<void> attach(uint64_t parent, const std::string& name, InodeData& inode, EntryData entry);
  Result<void> detach(uint64_t parent, const std::string& name, const EntryData& entry);
  void orphan(uint64_t number, Duration lingering, std::string last_place);
  Result<void> drop_link(uint64_t parent, const std::string& name, const EntryData& entry,
                         Duration lingering);
  void erase_inode(uint64_t number);

  Transaction& txn_;
  Changes changes_;
};

}  // namespace stokefs::scratch
