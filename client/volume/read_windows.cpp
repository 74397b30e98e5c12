#include "client/volume/read_windows.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr uint64_t kWindowBytes = 2 * kMiB;
constexpr uint64_t kLeastRunBytes = 384 * kKiB;
constexpr uint64_t kDisorderBytes = 256 * kKiB;  // The kernel's reads can overtake each other.
constexpr uint64_t kAheadBytesPerStore = 8 * kMiB;
constexpr Duration kIdleTime = 2s;
constexpr Duration kStaleTime = 20s;

}  // namespace

struct ReadWindows::Window {
  explicit Window(const ByteCounter& counter) : memory(counter) {}

  uint64_t begin = 0;
  uint64_t end = 0;
  Deadline started = Clock::now();
  std::optional<Result<Fetched>> outcome;
  std::vector<std::shared_ptr<Read>> waiting;
  ByteCounter::Share memory;
};

struct ReadWindows::Read {
  uint64_t at = 0;
  uint64_t end = 0;
  std::deque<std::shared_ptr<Window>> windows;
  std::vector<Buffer> parts;
  Callback<std::vector<Buffer>> done;
};

std::shared_ptr<ReadWindows::Window> ReadWindows::start(uint64_t begin, uint64_t end, Lane lane) {
  auto window = std::make_shared<Window>(budget_.used);
  window->begin = begin;
  window->end = end;
  window->memory.set(end - begin);
  fetch(link_, {.inode = inode_, .offset = begin, .length = end - begin}, lane,
        [window, tell = lifetime_.guard([this](const Fetched& got) { on_fetched(got); })](
            Result<Fetched> fetched) mutable {
          if (fetched) {
            tell(*fetched);
          }
          window->outcome.emplace(std::move(fetched));
          std::ranges::for_each(std::exchange(window->waiting, {}), gather);
        });
  return window;
}

void ReadWindows::fetch_ahead(Stream& stream, uint64_t offset, uint64_t size) {
  const uint64_t ahead =
      std::min(stream.run_bytes, kAheadBytesPerStore * link_.cluster().stores().breadth());
  uint64_t& from = stream.fetched_to = std::max(stream.fetched_to, offset);
  while (from < std::min(size, stream.next + ahead) &&
         budget_.used.bytes() + kWindowBytes <= budget_.bytes) {
    const uint64_t end = std::min(size, round_down(from, kWindowBytes) + kWindowBytes);
    if (!windows_.contains(end)) {
      windows_[end] = start(from, end, Lane::bulk);
    }
    from = end;
  }
  expiry_.start(kIdleTime, [this] { clear(); });
}

void ReadWindows::read(Stream& stream, uint64_t offset, uint64_t length, uint64_t size,
                       Callback<std::vector<Buffer>> done) {
  const uint64_t end = std::clamp(size, offset, offset + length);
  if (std::max(offset, stream.next) - std::min(offset, stream.next) > kDisorderBytes) {
    stream = {};
  }
  stream.next = std::max(stream.next, end);
  stream.run_bytes += end - offset;
  if (stream.run_bytes >= kLeastRunBytes + (end - offset)) {
    fetch_ahead(stream, offset, size);
  }
  const auto read = std::make_shared<Read>(Read{.at = offset, .end = end, .done = std::move(done)});
  for (uint64_t at = offset; at < end; at = read->windows.back()->end) {
    const auto found = windows_.upper_bound(at);
    if (found == windows_.end() || found->second->begin > at) {
      read->windows.push_back(start(at, end, Lane::demand));
      continue;
    }
    const std::shared_ptr<Window>& window = read->windows.emplace_back(found->second);
    const auto& outcome = window->outcome;
    if (window->end <= end || (outcome && !*outcome)) {
      windows_.erase(found);
    }
  }
  // Those that a reader has skipped would else stay for as long as anyone reads.
  std::erase_if(windows_, [now = Clock::now()](const auto& each) {
    return now - each.second->started > kStaleTime;
  });
  gather(read);
}

void ReadWindows::gather(const std::shared_ptr<Read>& read) {
  for (; !read->windows.empty(); read->windows.pop_front()) {
    Window& window = *read->windows.front();
    if (!window.outcome) {
      window.waiting.push_back(read);
      return;
    }
    if (!*window.outcome) {
      read->done(window.outcome->error());
      return;
    }
    const Buffer& bytes = (*window.outcome)->bytes;
    const uint64_t end = std::min(read->end, window.begin + bytes.size());
    if (read->at < end) {
      read->parts.push_back(bytes.slice(read->at - window.begin, end - read->at));
      read->at = end;
    }
    if (read->at < window.end) {
      break;
    }
  }
  read->done(std::move(read->parts));
}

}  // namespace stokefs::scratch
