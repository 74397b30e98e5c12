#include "meta/volume/directory_leases.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr Duration kSharedFor = 10s;

}  // namespace

std::vector<InodeData> DirectoryLeases::grant(const Transaction& txn, Deadline now) {
  std::vector<InodeData> granted;
  for (const auto& [number, directory] : txn.directories) {
    Lease& lease = leases_[{txn.volume.id, number}];
    if (directory.links == 0 || now < lease.shared_until) {
      continue;
    }
    if (std::exchange(lease.last_holder, txn.session) != txn.session) {
      lease.ends_for_others = lease.ends;
    }
    lease.ends = now + kDirectoryLease;
    granted.push_back(directory);
  }
  return granted;
}

Deadline DirectoryLeases::claim(const Transaction& txn, Deadline now) {
  Deadline free;
  for (const auto& [number, directory] : txn.directories) {
    if (const auto found = leases_.find({txn.volume.id, number}); found != leases_.end()) {
      const Lease& lease = found->second;
      free = std::max(free, lease.last_holder == txn.session ? lease.ends_for_others : lease.ends);
    }
  }
  if (now < free) {
    for (const auto& [number, directory] : txn.directories) {
      leases_[{txn.volume.id, number}].shared_until = now + kSharedFor;
    }
  }
  return txn.directories.empty() ? free : std::max(free, inherited_until_);
}

void DirectoryLeases::forget_ended(Deadline now) {
  std::erase_if(leases_, [now](const auto& each) {
    return std::max(each.second.ends, each.second.shared_until) < now;
  });
}

}  // namespace stokefs::scratch
