#include "store/server/scrubber.h"

namespace stokefs {
namespace {

// However short the interval, it rests for this many times as long as it has read.
constexpr int kLeastRestFactor = 4;
constexpr Duration kScrubRetryPause = 1s;

}  // namespace

Scrubber::Scrubber(EventLoop& loop, Inventory& inventory, Checker& checker, Duration interval)
    : inventory_(inventory),
      checker_(checker),
      folder_time_(std::max<Duration>(interval / kFolders, 1ms)),
      pause_(loop) {}

// The time of day chooses the first folder, so that restarts do not keep it on the same few.
void Scrubber::start() {
  folder_ = static_cast<unsigned>(
      (std::chrono::system_clock::now().time_since_epoch() / folder_time_) % kFolders);
  next_folder();
}

void Scrubber::next_folder() {
  inventory_.take(folder_, lifetime_.guard([this](Result<std::vector<Id>> blobs) {
    if (!blobs) {
      pause_.start(kScrubRetryPause, [this] { next_folder(); });
      return;
    }
    folder_ = (folder_ + 1) % kFolders;
    unchecked_ = std::move(*blobs);
    blob_time_ = folder_time_ / (unchecked_.size() + 1);
    next_blob(blob_time_);
  }));
}

void Scrubber::next_blob(Duration pause) {
  pause_.start(pause, [this] {
    if (unchecked_.empty()) {
      next_folder();
      return;
    }
    checker_.check(unchecked_.back(), false,
                   lifetime_.guard([this, begun = Clock::now()](const Result<void>&) {
                     unchecked_.pop_back();
                     const Duration took = Clock::now() - begun;
                     next_blob(std::max(blob_time_ - took, kLeastRestFactor * took));
                   }));
  });
}

}  // namespace stokefs
