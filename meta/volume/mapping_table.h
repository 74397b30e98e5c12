// Which sessions could write to which of a volume's files through a mapping. In memory only.
//
// A kernel writes a mapping back in whole pages. To find the bytes that were changed, a mount needs
// each page as it was read. It keeps no copies while it is the file's only writer, so the first
// write of another session leaves it a base: a view of the volume from just before.
#pragma once

#include <set>

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class MappingTable {
 public:
  struct Base {
    std::unique_ptr<Database> frozen;
    VolumeData volume;
  };

  void open(const CallData& call, uint64_t inode, Mapping mapping);

  // Takes all that a session still has, and gives those that have a base.
  std::vector<uint64_t> renew(const CallData& call, std::span<const uint64_t> inodes);
  void forget(const Id& session);

  void before_write(const Id& session, uint64_t inode, const Database& database,
                    const VolumeData& volume);

  // Null if there is none.
  [[nodiscard]] const Base* base_of(const Id& session, uint64_t inode) const;

  // UINT64_MAX if there is no base.
  [[nodiscard]] uint64_t oldest_stamp() const;

 private:
  void erase(const Id& session, uint64_t inode);

  std::map<Id, std::map<uint64_t, uint64_t>> files_;  // Each with the last call that showed it.
  std::set<std::pair<uint64_t, Id>> without_base_;
  std::map<std::pair<uint64_t, Id>, std::shared_ptr<const Base>> bases_;
};

}  // namespace stokefs::scratch
