#include "meta/volume/mapping_table.h"

namespace stokefs::scratch {

void MappingTable::open(const CallData& call, uint64_t inode, Mapping mapping) {
  if (mapping == Mapping::never) {
    return;
  }
  uint64_t& serial = files_[call.session][inode];
  serial = std::max(serial, call.serial);
  if (mapping == Mapping::first) {
    bases_.erase({inode, call.session});
  }
  if (!bases_.contains({inode, call.session})) {
    without_base_.emplace(inode, call.session);
  }
}

std::vector<uint64_t> MappingTable::renew(const CallData& call, std::span<const uint64_t> inodes) {
  std::vector<uint64_t> overtaken;
  for (const uint64_t inode : inodes) {
    open(call, inode, Mapping::again);
    if (bases_.contains({inode, call.session})) {
      overtaken.push_back(inode);
    }
  }
  if (const auto files = files_.find(call.session); files != files_.end()) {
    std::erase_if(files->second, [&](const auto& each) {
      const bool is_gone = each.second < call.settled;
      if (is_gone) {
        erase(call.session, each.first);
      }
      return is_gone;
    });
  }
  return overtaken;
}

void MappingTable::erase(const Id& session, uint64_t inode) {
  without_base_.erase({inode, session});
  bases_.erase({inode, session});
}

void MappingTable::forget(const Id& session) {
  if (const auto files = files_.extract(session)) {
    for (const auto& [inode, serial] : files.mapped()) {
      erase(session, inode);
    }
  }
}

void MappingTable::before_write(const Id& session, uint64_t inode, const Database& database,
                                const VolumeData& volume) {
  std::shared_ptr<const Base> base;
  for (auto each = without_base_.lower_bound({inode, Id()});
       each != without_base_.end() && each->first == inode;) {
    if (each->second == session) {
      ++each;
      continue;
    }
    if (!base) {
      base = std::make_shared<Base>(Base{database.frozen(), volume});
    }
    bases_[*each] = base;
    each = without_base_.erase(each);
  }
}

const MappingTable::Base* MappingTable::base_of(const Id& session, uint64_t inode) const {
  const auto found = bases_.find({inode, session});
  return found == bases_.end() ? nullptr : found->second.get();
}

uint64_t MappingTable::oldest_stamp() const {
  uint64_t oldest = UINT64_MAX;
  for (const auto& [mapper, base] : bases_) {
    oldest = std::min(oldest, base->volume.clock);
  }
  return oldest;
}

}  // namespace stokefs::scratch
