#include "fs/scratch/open_file.h"

#include "core/log.h"

namespace stokefs::scratch {

OpenFile::OpenFile(Outbox& outbox, ReadBudget& budget, const InodeData& first)
    : inode(first),
      session(outbox.link().session()),
      queue(outbox, first.number, session,
            {.version = [this] { return inode.version; },
             .on_commit = [this](const InodeData& record) { learn(record); },
             .on_loss =
                 [this](const Error& error) {
                   log::error("writes to inode {} are lost: {}", inode.number, error.message);
                   ++losses;
                   last_loss = error;
                 }}),
      windows(outbox.link(), budget, first.number),
      close_watch(outbox.link().cluster().loop()) {}

void OpenFile::learn(const InodeData& record) {
  if (record.changed >= inode.changed) {
    if (record.version != inode.version) {
      windows.clear();
    }
    inode = record;
    learned = Clock::now();
  }
}

InodeData OpenFile::shown() const {
  InodeData record = inode;
  queue.overlay(record);
  return record;
}

}  // namespace stokefs::scratch
