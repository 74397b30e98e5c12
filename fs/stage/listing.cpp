#include "fs/stage/listing.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/text.h"

namespace stokefs {
namespace {

struct RecordHead {
  ListedEntry::Facts facts;
  uint32_t name_bytes = 0;
  uint32_t target_bytes = 0;
};

// /tmp is often memory.
std::string temporary_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

Error cannot_spill(const Error& cause) {
  return cause.within("cannot keep the list of files in " + quote(temporary_directory()))
      .with_remedy("Set TMPDIR to a directory with room for 150 bytes a file.");
}

}  // namespace

Stamp Stamp::of(const struct stat& status) {
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .size = static_cast<uint64_t>(status.st_size),
          .mtime_s = status.st_mtim.tv_sec,
          .mtime_ns = status.st_mtim.tv_nsec,
          .ctime_s = status.st_ctim.tv_sec,
          .ctime_ns = status.st_ctim.tv_nsec};
}

Error changed_error(std::string_view path) {
  return fail(
      Errc::conflict,
      "{} changed while it was being staged.\nRun the command again once nothing writes to it.",
      quote(path));
}

Result<void> EntryQueue::push(const ListedEntry& entry) {
  const RecordHead head{.facts = entry.facts,
                        .name_bytes = static_cast<uint32_t>(entry.name.size()),
                        .target_bytes = static_cast<uint32_t>(entry.link_target.size())};
  newest_.append(text_of(memory_of(head))).append(entry.name).append(entry.link_target);
  return newest_.size() < memory_bytes_ ? Result<void>() : spill();
}

Result<void> EntryQueue::spill() {
  if (!file_) {
    std::string name = temporary_directory() + "/stokefs-XXXXXX";
    file_ = Fd(mkostemp(name.data(), O_CLOEXEC));
    if (!file_) {
      return cannot_spill(os_error(errno, "no file can be made"));
    }
    unlink(name.c_str());
  }
  if (const auto wrote = write_at(file_.get(), bytes_of(newest_), spilled_bytes_); !wrote) {
    return cannot_spill(wrote.error());
  }
  spilled_bytes_ += newest_.size();
  newest_.clear();
  return {};
}

Result<std::string_view> EntryQueue::take(size_t count) {
  while (oldest_.size() - taken_bytes_ < count) {
    oldest_.erase(0, std::exchange(taken_bytes_, 0));
    if (read_back_bytes_ == spilled_bytes_) {
      STOKEFS_CHECK(!newest_.empty());
      oldest_ += std::exchange(newest_, {});
      continue;
    }
    std::vector<uint8_t> piece(std::min(kMiB, spilled_bytes_ - read_back_bytes_));
    const auto got = read_at(file_.get(), piece, read_back_bytes_);
    if (!got || *got != piece.size()) {
      return cannot_spill(got ? fail(Errc::io, "the file was cut short") : got.error());
    }
    oldest_ += text_of(piece);
    read_back_bytes_ += piece.size();
  }
  return std::string_view(oldest_).substr(std::exchange(taken_bytes_, taken_bytes_ + count), count);
}

Result<ListedEntry> EntryQueue::pop() {
  const auto head = load<RecordHead>(bytes_of(TRY(take(sizeof(RecordHead)))));
  ListedEntry entry{.facts = head.facts};
  entry.name = TRY(take(head.name_bytes));
  entry.link_target = TRY(take(head.target_bytes));
  return entry;
}

}  // namespace stokefs
