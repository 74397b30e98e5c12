#include "meta/scratch/changes.h"

#include <sys/stat.h>

#include <algorithm>

#include "meta/scratch/content.h"

namespace stokefs::scratch {

bool is_closing(const UnclosedData& file) {
  return !file.is_torn && !file.writers.empty() &&
         std::ranges::all_of(file.writers, &WriterData::flushed);
}

uint64_t last_flush(const UnclosedData& file) {
  return file.writers.empty() ? 0
                              : std::ranges::max(file.writers, {}, &WriterData::flushed).flushed;
}

Result<std::optional<UnclosedData>> Changes::unclosed(uint64_t inode) const {
  return are_kept() ? draft_.find<UnclosedData>(draft_.key(Part::unclosed, inode))
                    : std::optional<UnclosedData>();
}

void Changes::forget(const std::string& key, const ChangeData& change) {
  VolumeData& volume = draft_.volume;
  volume.changes = minus_or_zero(volume.changes, 1);
  volume.undrained_files = minus_or_zero(volume.undrained_files, change.counts ? 1 : 0);
  volume.undrained_bytes = minus_or_zero(volume.undrained_bytes, change.bytes);
  draft_.erase(key);
}

Result<void> Changes::note_name(uint64_t parent, std::string_view name, const InodeData* inode,
                                bool was_absent) {
  if (!are_kept()) {
    return {};
  }
  const std::string key = draft_.key(Part::change, parent, name);
  const auto before = TRY(draft_.find<ChangeData>(key));
  if (before) {
    forget(key, *before);
    draft_.drops_undrained |= inode == nullptr && before->counts;
  }
  VolumeData& volume = draft_.volume;
  ChangeData change = before.value_or(ChangeData{.first = draft_.stamp, .was_absent = was_absent});
  if (inode == nullptr && change.was_absent && change.first > volume.begun) {
    return {};  // No round has seen it.
  }
  change.last = draft_.stamp;
  change.counts = volume.drains_deletes;
  change.bytes = 0;
  if (inode != nullptr) {
    const auto file = TRY(unclosed(inode->number));
    change.counts = !file || file->version != 0 || last_flush(*file) != 0;
    change.bytes = change.counts ? inode->used_bytes : 0;
  }
  ++volume.changes;
  volume.undrained_files += change.counts ? 1 : 0;
  volume.undrained_bytes += change.bytes;
  draft_.put(key, encode(change));
  return {};
}

Result<void> Changes::note_all_names(const InodeData& inode, bool unless_noted) {
  const auto note = [&](const Draft::Record& record) -> Result<void> {
    const auto noted = TRY(draft_.find<ChangeData>(draft_.key(Part::change, record.rest)));
    return unless_noted && noted && noted->counts
               ? Result<void>()
               : note_name(number_in(record.rest),
                           std::string_view(record.rest).substr(sizeof(uint64_t)), &inode);
  };
  TRY(are_kept() ? draft_.each(draft_.key(Part::name, inode.number), note) : true);
  return {};
}

Result<uint64_t> Changes::begin_writing(const InodeData& inode, bool is_new) {
  if (!are_kept()) {
    return 0;
  }
  UnclosedData file =
      TRY(unclosed(inode.number))
          .value_or(UnclosedData{
              .version = is_new ? 0 : inode.version, .size = inode.size, .mtime = inode.mtime});
  const auto writer = std::ranges::find(file.writers, draft_.session, &WriterData::session);
  if (writer == file.writers.end()) {
    draft_.overtakes_close =
        !file.writers.empty() && std::ranges::all_of(file.writers, &WriterData::flushed);
    file.is_torn &= !file.writers.empty();
    file.writers.push_back({.session = draft_.session});
  } else if (std::exchange(writer->flushed, 0) == 0) {
    return file.version;
  }
  draft_.put(draft_.key(Part::unclosed, inode.number), encode(file));
  return file.version;
}

Result<void> Changes::note_whole(InodeData& inode) {
  const auto file = TRY(unclosed(inode.number));
  if (file && !file->writers.empty()) {
    return {};
  }
  if (file) {
    draft_.erase(draft_.key(Part::unclosed, inode.number));
    TRY(Content(draft_, inode).drop_shadow());
  }
  inode.closed = draft_.stamp;
  return note_all_names(inode);
}

Result<void> Changes::note_flush(const InodeData& inode) {
  auto file = TRY(unclosed(inode.number));
  if (!file) {
    return {};
  }
  for (WriterData& writer : file->writers) {
    writer.flushed = writer.session == draft_.session ? draft_.stamp : writer.flushed;
  }
  draft_.put(draft_.key(Part::unclosed, inode.number), encode(*file));
  return note_all_names(inode);
}

Result<bool> Changes::part(uint64_t number, Parting parting, bool is_awaited) {
  UnclosedData file = TRY(unclosed(number)).value_or(UnclosedData());
  const auto writer = std::ranges::find(file.writers, draft_.session, &WriterData::session);
  if (writer == file.writers.end()) {
    return false;
  }
  const std::string key = draft_.key(Part::unclosed, number);
  const uint64_t flushed = std::exchange(writer->flushed, 0);
  if (parting != Parting::still_open) {
    file.writers.erase(writer);
  }
  file.is_torn |= parting == Parting::abandoned && flushed == 0;
  if (!file.writers.empty() || file.is_torn) {
    draft_.put(key, encode(file));
    return false;
  }
  draft_.erase(key);
  InodeData inode = TRY(draft_.inode(number));
  TRY(Content(draft_, inode).drop_shadow());
  inode.closed = std::max(flushed == 0 ? draft_.stamp : flushed, inode.version);
  draft_.save(inode);
  TRY(note_all_names(inode, flushed != 0 && (is_awaited || flushed > draft_.volume.begun)));
  return true;
}

}  // namespace stokefs::scratch
