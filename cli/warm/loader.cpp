#include "cli/warm/loader.h"

#include <fcntl.h>

#include "client/read/bypass_policy.h"
#include "core/buffer.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kReaders = 8;
constexpr uint64_t kLoadBatchBytes = 32 * kMiB;
constexpr size_t kBatchFiles = 4096;
constexpr uint64_t kNamedFailures = 10;
constexpr Duration kTickInterval = 100ms;
constexpr Duration kQuietWait = 3s;
constexpr Duration kNoticeInterval = 30s;

// A mount gives EIO both for damage and for a timeout, but damage is found at once.
constexpr Duration kLeastTimeout = 500ms;
constexpr uint64_t kMaxTimeoutsInARow = 8;

}  // namespace

Loader::Loader(EventLoop& loop, uint64_t total_bytes, Progress& progress)
    : loop_(loop),
      total_bytes_(total_bytes),
      progress_(progress),
      tick_(loop),
      readers_(loop, kReaders) {
  tick();
}

bool Loader::has_given_up() const {
  return timeouts_in_a_row_ >= kMaxTimeoutsInARow;
}

void Loader::add(const Path& path, uint64_t size) {
  ++warmed_.files;
  for (uint64_t offset = 0; offset < size; offset += kLoadBatchBytes) {
    batch_.push_back({path, offset, std::min(size - offset, kLoadBatchBytes)});
    batch_bytes_ += batch_.back().length;
    if (batch_bytes_ >= kLoadBatchBytes || batch_.size() == kBatchFiles) {
      submit();
    }
  }
}

void Loader::count_failure(const Error& error) {
  if (std::exchange(last_failure_, error.message) != error.message &&
      ++warmed_.failures <= kNamedFailures) {
    progress_.warn(error.message);
  }
}

Result<Warmed> Loader::finish() {
  submit();
  loop_.run_until([this] { return readers_.unfinished() == 0; });
  if (has_given_up()) {
    return fail(Errc::timed_out, "{} reads in a row timed out.\nSee: stokefs status",
                kMaxTimeoutsInARow);
  }
  warmed_.bytes = read_bytes_;
  return warmed_;
}

void Loader::submit() {
  loop_.run_until([this] { return readers_.unfinished() < 2 * kReaders; });
  batch_bytes_ = 0;
  readers_.submit<std::vector<Error>>(
      [this, batch = std::exchange(batch_, {})] {
        const Buffer memory(kMiB);
        std::vector<Error> failures;
        for (auto piece = batch.begin(); piece != batch.end() && !has_given_up(); ++piece) {
          const Deadline start = Clock::now();
          if (const auto outcome = read(*piece, memory.bytes()); !outcome) {
            failures.push_back(outcome.error());
            timeouts_in_a_row_ += Clock::now() - start > kLeastTimeout ? 1 : 0;
          } else if (!has_given_up()) {
            timeouts_in_a_row_ = 0;
          }
        }
        return failures;
      },
      [this](const Result<std::vector<Error>>& failures) {
        for (const Error& failure : *failures) {
          count_failure(failure);
        }
      });
}

// On a reader's thread.
Result<void> Loader::read(const Piece& piece, MutableBytes memory) {
  const Fd fd = TRY(open_file(piece.path, O_RDONLY | kOpenThroughCache));
  for (uint64_t done = 0; done < piece.length; done += memory.size()) {
    const auto count = read_at(fd.get(), memory, piece.offset + done);
    if (!count) {
      return count.error().within(quote(piece.path));
    }
    read_bytes_ += *count;
  }
  return {};
}

void Loader::tick() {
  const Deadline now = Clock::now();
  if (const uint64_t bytes = read_bytes_; std::exchange(warmed_.bytes, bytes) != bytes) {
    last_advance_ = now;
    progress_.advanced(bytes, total_bytes_);
  } else if (now - last_advance_ > kQuietWait && now >= next_notice_) {
    next_notice_ = now + kNoticeInterval;
    progress_.warn(
        fmt::format("no data has come for {}, and it is still waiting; see: stokefs status",
                    format_duration(now - last_advance_)));
  }
  tick_.start(kTickInterval, [this] { tick(); });
}

}  // namespace stokefs
