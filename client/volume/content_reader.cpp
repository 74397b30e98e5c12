#include "client/volume/content_reader.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

// Larger than a dataset's, since each also costs a request for its map.
constexpr uint64_t kMappedWindowBytes = 2 * kMiB;

// The link times each fetch, so no read has longer to wait than a fetch that it joins.
constexpr Deadline kDeadlineOfLink;

}  // namespace

ContentReader::ContentReader(VolumeLink& link, Pool& pool, uint64_t inode,
                             std::function<void(const Fetched&)> on_fetched)
    : link_(link), pool_(pool) {
  stream_.name = {link.volume().id, ++pool.streams_named};
  stream_.fetch = [&link, inode, tell = lifetime_.guard(std::move(on_fetched))](
                      uint64_t begin, uint64_t end, Lane lane, Deadline, Callback<Buffer> done) {
    fetch(link, {.inode = inode, .offset = begin, .length = end - begin}, lane,
          [tell, done = std::move(done)](const Result<Fetched>& fetched) mutable {
            if (!fetched) {
              done(fetched.error());
              return;
            }
            tell(*fetched);
            done(fetched->bytes);
          });
  };
}

void ContentReader::read(uint64_t offset, uint64_t length, uint64_t size,
                         Callback<std::vector<Buffer>> done) {
  const uint64_t end = std::clamp(size, offset, offset + length);
  const uint64_t breadth = link_.clients().stores().breadth();
  if (const uint64_t ahead =
          pool_.streams.on_read(stream_.name.second, offset, end - offset, breadth)) {
    prefetch(offset, std::min(size, end + ahead), size);
  }
  pool_.cache.read(stream_, offset, end, kDeadlineOfLink, std::move(done));
}

// Under a new name its readers start afresh, so a file that keeps changing is not fetched ahead
// again for each change.
void ContentReader::forget() {
  pool_.cache.forget(stream_.name);
  stream_.name.second = ++pool_.streams_named;
}

void ContentReader::prefetch(uint64_t from, uint64_t until, uint64_t size) {
  ReadCache& cache = pool_.cache;
  while (from < until) {
    const uint64_t end = std::min(size, round_down(from, kMappedWindowBytes) + kMappedWindowBytes);
    if (!cache.keep(stream_.name, from, end) &&
        !(cache.can_load(end - from) && cache.prefetch(stream_, from, end, kDeadlineOfLink))) {
      return;
    }
    from = end;
  }
}

}  // namespace stokefs::scratch
