#include "client/volume/open_file.h"

#include "core/memory.h"

#include <algorithm>

#include "core/log.h"

namespace stokefs::scratch {

OpenFile::OpenFile(Outbox& way, ContentReader::Pool& read_pool, const InodeData& first)
    : inode(first),
      outbox(way),
      queue(outbox, first.number, fence,
            {.version = [this] { return inode.version; },
             .on_commit = [this](const InodeData& record) { learn(record); },
             .on_loss =
                 [this](const Error& error) {
                   log::error("writes to inode {} are lost: {}", inode.number, error.message);
                   ++losses;
                   last_loss = error;
                 }}),
      reader(outbox.link(), read_pool, first.number,
             [this](const Fetched& fetched) {
               if (pages) {
                 pages->learn(fetched.first_version, fetched.foreign_version);
               }
             }),
      close_watch(outbox.link().clients().loop()) {}

void OpenFile::learn(const InodeData& record) {
  if (record.changed >= inode.changed) {
    if (record.version != inode.version) {
      reader.forget();
    }
    inode = record;
    learned = Clock::now();
    if (pages) {
      pages->learn(inode.version, foreign_version_of(inode, outbox.link().session()));
    }
  }
}

void OpenFile::note_cached(uint64_t offset, Bytes bytes) const {
  if (pages && pages->is_shared()) {
    pages->note_write(offset, bytes, queue.has_write_backs());
  }
}

// The kernel drops the whole pages, and puts zeros into those at the edges.
void OpenFile::note_hole(uint64_t offset, uint64_t length) const {
  const std::vector<uint8_t> zeros(kernel_page_bytes());
  const uint64_t end = offset + length;
  const uint64_t head_end = std::min(end, round_up(offset, zeros.size()));
  const uint64_t tail = std::max(head_end, round_down(end, zeros.size()));
  note_cached(offset, Bytes(zeros).first(head_end - offset));
  note_cached(tail, Bytes(zeros).first(end - tail));
}

bool OpenFile::rests_on_locks() const {
  return (unlocks_under_way > 0 && queue.has_writes()) ||
         std::ranges::any_of(lockers, [](const auto& each) { return each.second.holds_any; });
}

InodeData OpenFile::shown() const {
  InodeData record = inode;
  queue.overlay(record);
  return record;
}

}  // namespace stokefs::scratch
