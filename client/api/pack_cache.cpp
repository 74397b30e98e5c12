#include "client/api/pack_cache.h"

namespace stokefs {

bool PackCache::read(const Id& version, const Node& file, uint64_t offset, uint64_t length,
                     Deadline deadline, Callback<Buffer> done) {
  if (!policy_.applies_to(file)) {
    return false;
  }
  uint64_t& missed_bytes = policy_.on_read(version, file, length);
  const uint64_t begin = file.entry().data() + offset;
  ReadCache::SharedRange pack = cache_.find({version, file.home->number}, begin, begin + length);
  if (!pack && policy_.wants_pack(file)) {
    const Unit unit = unit_of(file, 0);
    pack = cache_.prefetch(stream_of(source_, version, file.home), unit.begin, unit.end, deadline);
    if (pack) {
      policy_.on_fetch(unit);
      cache_.consume(*pack, std::exchange(missed_bytes, 0) % unit.size());
    }
  }
  if (!pack) {
    missed_bytes += length;
    return false;
  }
  cache_.take(pack, begin, begin + length, std::move(done));
  return true;
}

}  // namespace stokefs
