// A round of draining: the volume as it was at one moment, with each file as it was last closed or
// synced. While there is one, no blob that it shows is freed.
#pragma once

#include <set>

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class DrainRound {
 public:
  DrainRound(const Database& database, const VolumeData& volume,
             const std::map<uint64_t, UnclosedData>& unclosed);

  [[nodiscard]] uint64_t stamp() const { return view_.volume.clock; }

  // It is ready once it has heard of each file that was closing as it began.
  [[nodiscard]] bool is_ready() const { return awaited_.empty(); }
  [[nodiscard]] bool awaits(uint64_t inode) const { return awaited_.contains(inode); }
  Result<void> hear_of(uint64_t inode, const Transaction& now);
  Result<void> hear_of_all(const Transaction& now);

  [[nodiscard]] Result<ListingData> changes(const std::string& after, const Transaction& now);
  [[nodiscard]] Result<ListingData> list(const ListRequestData& request);
  [[nodiscard]] Result<MapData> map(const MapRequestData& request);
  [[nodiscard]] Result<MirrorData> xattrs(uint64_t inode) const;

  // Forgets a page of the changes that it has seen. Gives where to go on, or nothing at the end.
  Result<std::string> finish(Transaction& txn, const std::string& after) const;

 private:
  // Gives the version that it went back to, if it did. One that was never closed gets version 0.
  Result<uint64_t> go_back_to_close(InodeData& inode);

  // The same for a name, which may get a stand-in.
  Result<void> show_as_closed(uint64_t parent, EntryData& entry, InodeData& inode);

  std::unique_ptr<Database> frozen_;
  Transaction view_;
  std::set<uint64_t> awaited_;
  std::set<uint64_t> closed_late_;
};

}  // namespace stokefs::scratch
