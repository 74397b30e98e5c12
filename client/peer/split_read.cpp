#include "client/peer/split_read.h"

namespace stokefs::peer {
namespace {

class Joiner {
 public:
  // Where a part's bytes go in the result, in order.
  using Places = std::vector<std::pair<size_t, size_t>>;

  Joiner(size_t total_bytes, Callback<Buffer> done)
      : total_bytes_(total_bytes), missing_bytes_(total_bytes), done_(std::move(done)) {}

  void fill(const Places& places, const Result<Buffer>& part) {
    if (!result_) {
      return;
    }
    if (!part || part->size() == total_bytes_) {
      result_ = part;
      missing_bytes_ = 0;
    } else {
      copy(places, part->bytes());
    }
    if (is_released_ && is_complete()) {
      finish();
    }
  }

  // Until then, it does not finish by itself.
  void release() { is_released_ = true; }
  [[nodiscard]] bool is_complete() const { return missing_bytes_ == 0; }
  void finish() { std::exchange(done_, nullptr)(result_); }

 private:
  void copy(const Places& places, Bytes part) {
    if (result_->size() == 0) {
      result_ = Buffer(total_bytes_);
    }
    missing_bytes_ -= part.size();
    for (const auto& [start, length] : places) {
      copy_bytes(part.first(length), result_->bytes().subspan(start));
      part = part.subspan(length);
    }
  }

  size_t total_bytes_;
  size_t missing_bytes_;
  Result<Buffer> result_ = Buffer();
  bool is_released_ = false;
  Callback<Buffer> done_;
};

}  // namespace

void SplitRead::run(EventLoop& loop, const std::vector<BlobRange>& ranges,
                    Callback<Buffer> done) const {
  std::vector<std::pair<const BlobRange*, size_t>> singles;
  std::vector<BlobRange> rest;
  Joiner::Places rest_places;
  size_t total_bytes = 0;
  for (const BlobRange& range : ranges) {
    if (goes_alone(range)) {
      singles.emplace_back(&range, total_bytes);
    } else {
      rest.push_back(range);
      rest_places.emplace_back(total_bytes, range.length);
    }
    total_bytes += range.length;
  }
  if (singles.empty()) {
    read_rest(std::move(rest), std::move(done));
    return;
  }
  const auto joiner = std::make_shared<Joiner>(total_bytes, std::move(done));
  for (const auto& [range, start] : singles) {
    read_one(*range,
             std::bind_front(&Joiner::fill, joiner, Joiner::Places{{start, range->length}}));
  }
  if (!rest.empty()) {
    read_rest(std::move(rest), std::bind_front(&Joiner::fill, joiner, std::move(rest_places)));
  }
  if (joiner->is_complete()) {
    loop.post([joiner] { joiner->finish(); });
  } else {
    joiner->release();
  }
}

}  // namespace stokefs::peer
