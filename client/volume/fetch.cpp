#include "client/volume/fetch.h"

#include <algorithm>

#include "core/hash.h"

namespace stokefs::scratch {
namespace {

Error malformed() {
  return fail(Errc::damaged, "the metadata service sent a malformed map");
}

class Fetch : public std::enable_shared_from_this<Fetch> {
 public:
  Fetch(VolumeLink& link, const MapRequestData& range, Lane lane, Callback<Fetched> done)
      : link_(link), range_(range), lane_(lane), done_(std::move(done)) {}

  void map_from(uint64_t offset) {
    MapRequestData rest = range_;
    rest.offset = offset;
    rest.length = range_.offset + range_.length - offset;
    link_.call(kMap, rest, [self = shared_from_this(), offset](Result<MapData> map) {
      map ? self->take(offset, std::move(*map)) : self->done_(map.error());
    });
  }

 private:
  void take(uint64_t offset, MapData map) {
    fetched_.version = offset == range_.offset || map.version == fetched_.version ? map.version : 0;
    fetched_.next_data = map.end;
    fetched_.first_version = offset == range_.offset ? map.version : fetched_.first_version;
    fetched_.foreign_version = map.foreign_version;
    std::ranges::move(map.extents, std::back_inserter(extents_));
    const uint64_t end = std::clamp(map.size, range_.offset, range_.offset + range_.length);
    if (map.end < end) {
      map.end > offset ? map_from(map.end) : done_(malformed());
      return;
    }
    Hasher places;
    for (const ExtentData& extent : extents_) {
      places.add(extent.blob);
    }
    if (places.result() == failed_places_ && failure_) {
      done_(*failure_);
      return;
    }
    read_extents(
        link_, link_.source, extents_, lane_,
        [self = shared_from_this(), end, places = places.result()](const Result<Buffer>& joined) {
          if (joined || joined.error().code == Errc::timed_out) {
            self->done_(joined ? self->arrange(*joined, end) : joined.error());
            return;
          }
          self->failure_ = joined.error();
          self->failed_places_ = places;
          self->extents_.clear();
          self->map_from(self->range_.offset);
        });
  }

  Result<Fetched> arrange(const Buffer& joined, uint64_t end) {
    uint64_t at = range_.offset;
    for (const ExtentData& extent : extents_) {
      fetched_.newest_write = std::max(fetched_.newest_write, extent.version);
      if (extent.offset < std::exchange(at, end_of(extent))) {
        return malformed();
      }
    }
    fetched_.is_hole = extents_.empty();
    if (joined.size() == end - range_.offset && at == end) {
      fetched_.bytes = joined;
      return fetched_;
    }
    const MutableBytes into = (fetched_.bytes = Buffer(end - range_.offset)).bytes();
    std::ranges::fill(into, 0);
    Bytes rest = joined.bytes();
    for (const ExtentData& extent : extents_) {
      if (extent.offset < end) {
        copy_bytes(rest.first(std::min<uint64_t>(extent.length, end - extent.offset)),
                   into.subspan(extent.offset - range_.offset));
      }
      rest = rest.subspan(extent.length);
    }
    return fetched_;
  }

  VolumeLink& link_;
  MapRequestData range_;
  Lane lane_;
  Callback<Fetched> done_;
  std::vector<ExtentData> extents_;
  Fetched fetched_;
  std::optional<Error> failure_;
  Id failed_places_;
};

Buffer with_inline_bytes(const std::vector<ExtentData>& extents, const Buffer& stored,
                         size_t total_bytes) {
  if (stored.size() == total_bytes) {
    return stored;
  }
  Buffer joined(total_bytes);
  MutableBytes into = joined.bytes();
  Bytes rest = stored.bytes();
  for (const ExtentData& extent : extents) {
    copy_bytes(extent.blob.empty() ? bytes_of(extent.data) : rest.first(extent.length), into);
    rest = rest.subspan(extent.blob.empty() ? 0 : extent.length);
    into = into.subspan(extent.length);
  }
  return joined;
}

}  // namespace

void fetch(VolumeLink& link, const MapRequestData& range, Lane lane, Callback<Fetched> done) {
  std::make_shared<Fetch>(link, range, lane, std::move(done))->map_from(range.offset);
}

void read_extents(VolumeLink& link, const BlobSource& source, std::vector<ExtentData> extents,
                  Lane lane, Callback<Buffer> done) {
  std::vector<BlobRange> ranges;
  size_t total_bytes = 0;
  for (const ExtentData& extent : extents) {
    if (extent.length == 0 ||
        (extent.blob.empty() ? extent.data.size() != extent.length
                             : uint64_t{extent.blob_offset} + extent.length > kMaxBlobBytes)) {
      done(malformed());
      return;
    }
    if (!extent.blob.empty()) {
      ranges.push_back({holders_of(extent.stores), extent.blob, extent.blob_offset, extent.length});
    }
    total_bytes += extent.length;
  }
  auto join = [extents = std::move(extents), total_bytes,
               done = std::move(done)](const Result<Buffer>& stored) {
    if (stored) {
      done(with_inline_bytes(extents, *stored, total_bytes));
    } else {
      done(as_failed_transfer(stored.error()));
    }
  };
  if (ranges.empty()) {
    join(Buffer());
  } else {
    source(link.volume().id, std::move(ranges), lane, Clock::now() + link.timeout(),
           link.guard(std::move(join)));
  }
}

}  // namespace stokefs::scratch
