#include "client/read/read_cache.h"

#include <algorithm>

namespace stokefs {
namespace {

// Collects the parts of one read, which may come in any order.
class Parts {
 public:
  struct Part {
    uint64_t begin = 0;
    uint64_t end = 0;
    ReadCache::SharedRange range;  // If one has these bytes.
  };

  Parts(std::vector<Part> parts, Callback<std::vector<Buffer>> done)
      : parts_(std::move(parts)),
        buffers_(parts_.size()),
        missing_(parts_.size()),
        done_(std::move(done)) {
    for (Part& part : parts_) {
      part.range = nullptr;  // A range owns the reads that wait for it.
    }
  }

  // The range stays charged for as long as the read has a slice of it.
  void fill(size_t number, const Result<Buffer>& bytes, ReadCache::SharedRange range) {
    if (!done_) {
      return;
    }
    if (!bytes) {
      std::exchange(done_, nullptr)(bytes.error());
      return;
    }
    buffers_[number] = *bytes;
    parts_[number].range = std::move(range);
    if (--missing_ == 0) {
      cut_after_end_of_stream();
      std::exchange(done_, nullptr)(std::move(buffers_));
    }
  }

 private:
  void cut_after_end_of_stream() {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].size() < parts_[i].end - parts_[i].begin) {
        buffers_.resize(buffers_[i].size() > 0 ? i + 1 : i);
      }
    }
  }

  std::vector<Part> parts_;
  std::vector<Buffer> buffers_;
  size_t missing_;
  Callback<std::vector<Buffer>> done_;  // Empty once it has been called.
};

}  // namespace

ReadCache::SharedRange ReadCache::find(const ByteStream::Name& stream, uint64_t begin,
                                       uint64_t end) const {
  SharedRange next = ranges_.first_after({stream, begin});
  return next && next->key().first == stream && next->begin < end ? next : nullptr;
}

bool ReadCache::keep(const ByteStream::Name& stream, uint64_t begin, uint64_t end) {
  const SharedRange range = find(stream, begin, end);
  if (range) {
    ranges_.touch(*range);
  }
  return range != nullptr;
}

void ReadCache::read(const ByteStream& stream, uint64_t begin, uint64_t end, Deadline deadline,
                     Callback<std::vector<Buffer>> done) {
  if (begin == end) {
    done(std::vector<Buffer>());
    return;
  }
  std::vector<Parts::Part> wanted;
  for (uint64_t at = begin; at < end; at = wanted.back().end) {
    SharedRange next = find(stream.name, at, end);
    if (next && next->begin <= at) {
      wanted.push_back({at, std::min(next->end, end), std::move(next)});
    } else {
      wanted.push_back({at, next ? next->begin : end, nullptr});
    }
  }
  const auto parts = std::make_shared<Parts>(wanted, std::move(done));
  for (size_t i = 0; i < wanted.size(); ++i) {
    read_part(stream, wanted[i].range, wanted[i].begin, wanted[i].end, deadline,
              [parts, i, range = std::weak_ptr(wanted[i].range)](const Result<Buffer>& bytes) {
                parts->fill(i, bytes, range.lock());
              });
  }
}

void ReadCache::read_part(const ByteStream& stream, const SharedRange& range, uint64_t begin,
                          uint64_t end, Deadline deadline, Callback<Buffer> done) {
  if (!range) {
    stream.fetch(begin, end, Lane::demand, deadline, std::move(done));
    return;
  }
  // A fault may lie in another part of the range, and this read may have longer to wait.
  take(range, begin, end,
       [=, fetch = stream.fetch, has_more_time = deadline > range->deadline_,
        done = std::move(done)](const Result<Buffer>& bytes) {
         if (bytes || (bytes.error().code == Errc::timed_out && !has_more_time)) {
           done(bytes);
         } else {
           fetch(begin, end, Lane::demand, deadline, done);
         }
       });
}

void ReadCache::take(const SharedRange& range, uint64_t begin, uint64_t end,
                     Callback<Buffer> done) {
  if (range->outcome_) {
    serve(*range, begin, end, done);
    return;
  }
  range->wait(lifetime_.guard([this, joined = range.get(), begin, end, done = std::move(done)] {
    serve(*joined, begin, end, done);
  }));
}

void ReadCache::serve(Range& range, uint64_t begin, uint64_t end, const Callback<Buffer>& done) {
  Result<Buffer> bytes = range.outcome_.value_or(Error());
  if (bytes) {
    const uint64_t from = std::min(begin - range.begin, bytes->size());
    bytes = bytes->slice(from, std::min(end - begin, bytes->size() - from));
  }
  consume(range, end - begin);
  done(std::move(bytes));
}

void ReadCache::consume(Range& range, uint64_t bytes) {
  range.unread_bytes_ = minus_or_zero(range.unread_bytes_, bytes);
  if (range.unread_bytes_ == 0 && !range.is_pinned() && !range.on_evicted) {
    ranges_.erase(range);
  } else {
    ranges_.touch(range);
  }
}

void ReadCache::expect_at_most(Range& range, uint64_t unread_bytes) {
  range.unread_bytes_ = std::min(range.unread_bytes_, unread_bytes);
}

void ReadCache::unpin(Range& range) {
  ranges_.unpin(range);
  consume(range, 0);
}

void ReadCache::forget(const ByteStream::Name& stream) {
  while (const SharedRange range = find(stream, 0, UINT64_MAX)) {
    ranges_.erase(*range);
  }
}

bool ReadCache::make_room(uint64_t bytes) {
  while (!budget().has_room(bytes) || (whole_ != nullptr && !whole_->make_room(bytes))) {
    const SharedRange evicted = ranges_.evict([this](const Range& range) {
      return range.least_idle ? range.least_idle() : options_.least_idle;
    });
    if (!evicted) {
      return false;
    }
    if (evicted->on_evicted) {
      evicted->on_evicted(false);
    }
  }
  return true;
}

void ReadCache::expire(Duration idle) {
  while (const SharedRange evicted = ranges_.evict([idle](const Range&) { return idle; })) {
    if (evicted->on_evicted) {
      evicted->on_evicted(true);
    }
  }
}

ReadCache::SharedRange ReadCache::insert(const ByteStream::Name& stream, Buffer bytes) {
  auto range = std::make_shared<Range>(stream, 0, bytes.size(), Deadline());
  ranges_.add(range, bytes.size());
  range->outcome_ = std::move(bytes);
  ranges_.unpin(*range);
  return range;
}

bool ReadCache::can_load(uint64_t bytes) const {
  return loading_bytes() + bytes <= options_.loading_bytes * breadth_();
}

ReadCache::SharedRange ReadCache::prefetch(const ByteStream& stream, uint64_t begin, uint64_t end,
                                           Deadline deadline, OnLoaded on_loaded) {
  if (!make_room(end - begin)) {
    return nullptr;
  }
  auto range = std::make_shared<Range>(stream.name, begin, end, deadline);
  ranges_.add(range, end - begin);
  queue_.push_back(std::make_shared<Load>(Load{range, stream.fetch, std::move(on_loaded), {}}));
  load_queued();
  return range;
}

void ReadCache::load_queued() {
  while (!queue_.empty() && loading_bytes() < options_.loading_bytes * breadth_()) {
    const std::shared_ptr<Load> load = queue_.front();
    queue_.pop_front();
    begin_load(load);
  }
}

void ReadCache::hurry(const Range& range) {
  const auto queued =
      std::ranges::find(queue_, &range, [](const auto& load) { return load->range.get(); });
  if (queued != queue_.end()) {
    const std::shared_ptr<Load> load = std::move(*queued);
    queue_.erase(queued);
    begin_load(load);
  }
}

void ReadCache::begin_load(const std::shared_ptr<Load>& load) {
  const Range& range = *load->range;
  load->in_flight = loading_.charge(range.end - range.begin);
  load->fetch(
      range.begin, range.end, Lane::bulk, range.deadline_,
      lifetime_.guard([this, load](Result<Buffer> bytes) { finish(*load, std::move(bytes)); }));
}

// A range that failed stays until its bytes have been read singly, so that it is not fetched again.
// Only damage is worth remembering in that way.
void ReadCache::finish(Load& load, Result<Buffer> outcome) {
  const SharedRange range = std::move(load.range);
  load.in_flight = {};
  load_queued();
  const Result<Buffer>& bytes = range->outcome_.emplace(std::move(outcome));
  if (!bytes && bytes.error().code == Errc::timed_out) {
    ranges_.erase(*range);
  }
  range->wake();
  if (load.on_loaded) {
    load.on_loaded(range, bytes);
  }
  unpin(*range);
}

}  // namespace stokefs
