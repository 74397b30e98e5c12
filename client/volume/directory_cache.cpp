#include "client/volume/directory_cache.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

// From when the call was sent. The rest allows for clocks that run at different rates.
constexpr Duration kTrustedFor = kDirectoryLease * 9 / 10;

}  // namespace

std::optional<Result<InodeData>> DirectoryCache::find(const PlaceData& place, Deadline now) {
  const InodeData* directory = leased(place.inode, now);
  if (!place.name.empty()) {
    if (directory != nullptr && known_.lacks(*directory, place.name)) {
      return Error{Errc::not_found, "there is no such name"};
    }
    const auto name = names_.find({place.inode, place.name});
    const bool is_named = name != names_.end() && now < name->second.expires;
    directory = is_named ? leased(name->second.directory, now) : nullptr;
  }
  return directory == nullptr ? std::nullopt : std::optional(Result(*directory));
}

const InodeData* DirectoryCache::leased(uint64_t number, Deadline now) const {
  const auto found = directories_.find(number);
  const bool is_sound = found != directories_.end() && now < found->second.expires &&
                        !changing_.contains(number) && !changing_.contains(kAny);
  return is_sound ? &found->second.record : nullptr;
}

void DirectoryCache::begin(const Visit& visit) {
  if (visit.changes != kNone) {
    changing_.insert(visit.changes);
  }
}

void DirectoryCache::end(const Visit& visit, const OutcomeData& outcome, Deadline now) {
  forget_expired(now);
  const bool is_current = visit.sent > any_changed_ && visit.changes != kAny;
  if (visit.changes == kAny) {
    any_changed_ = now;
    directories_.clear();
    names_.clear();
  } else if (visit.changes != kNone) {
    directories_[visit.changes].expires = {};
  }
  for (size_t i = 0; i < std::min(outcome.leased.size(), outcome.changed_before.size()); ++i) {
    const InodeData& record = outcome.leased[i];
    known_.learn(record, outcome.changed_before[i], visit.adds);
    Directory& directory = directories_[record.number];
    if (is_current && visit.sent > directory.changed) {
      directory.record = record;
      directory.expires = visit.sent + kTrustedFor;
      if (!visit.place.name.empty()) {
        names_[{visit.place.inode, visit.place.name}] = {record.number, directory.expires};
      }
    }
  }
  if (visit.changes != kNone) {
    directories_[visit.changes].changed = now;
    changing_.extract(visit.changes);
  }
}

// So it holds no more than two leases' time can bring.
void DirectoryCache::forget_expired(Deadline now) {
  if (now < next_sweep_) {
    return;
  }
  next_sweep_ = now + kDirectoryLease;
  std::erase_if(names_, [now](const auto& each) { return each.second.expires <= now; });
  std::erase_if(directories_, [now](const auto& each) {
    return std::max(each.second.expires, each.second.changed + kTrustedFor) <= now;
  });
}

}  // namespace stokefs::scratch
