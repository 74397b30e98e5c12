#include "meta/volume/changes.h"

#include <algorithm>

#include "meta/volume/content.h"
#include "meta/volume/stand_ins.h"

namespace stokefs::scratch {
namespace {

bool may_have_been_closed(const UnclosedData& file) {
  return file.version != 0 || last_flush(file) != 0;
}

}  // namespace

bool is_closing(const UnclosedData& file) {
  return !file.is_torn && !file.writers.empty() &&
         std::ranges::all_of(file.writers, &WriterData::flushed);
}

uint64_t last_flush(const UnclosedData& file) {
  return file.writers.empty() ? 0
                              : std::ranges::max(file.writers, {}, &WriterData::flushed).flushed;
}

Result<std::optional<UnclosedData>> Changes::unclosed(uint64_t inode) const {
  if (txn_.volume.target.empty()) {
    return {std::nullopt};
  }
  return txn_.find<UnclosedData>(txn_.key(Part::unclosed, inode));
}

void Changes::forget(const std::string& key, const ChangeData& change) {
  VolumeData& volume = txn_.volume;
  volume.changes = minus_or_zero(volume.changes, 1);
  volume.undrained_files = minus_or_zero(volume.undrained_files, change.counts ? 1 : 0);
  volume.undrained_bytes = minus_or_zero(volume.undrained_bytes, change.bytes);
  txn_.erase(key);
}

Result<std::string> Changes::forget_page(const Transaction& view, const std::string& after,
                                         const std::function<bool(const ChangeData&)>& is_gone) {
  std::string next;
  const auto take = [&](const Transaction::Record& record) -> Result<void> {
    next = record.rest;
    const std::string key = txn_.key(Part::change, record.rest);
    if (auto change = TRY(txn_.find<ChangeData>(key)); change && is_gone(*change)) {
      TRY(StandIns(txn_).drop(*change));
      forget(key, *change);
    }
    return {};
  };
  return TRY(view.each(view.key(Part::change), take, kChangesPerPage, after)) ? "" : next;
}

void Changes::store(const std::string& key, const ChangeData& change) {
  VolumeData& volume = txn_.volume;
  ++volume.changes;
  volume.undrained_files += change.counts ? 1 : 0;
  volume.undrained_bytes += change.bytes;
  txn_.put(key, encode(change));
}

void Changes::store(uint64_t inode, const UnclosedData& file) {
  txn_.put(txn_.key(Part::unclosed, inode), encode(file));
  txn_.unclosed[inode] = file;
}

Result<void> Changes::note_name(uint64_t parent, std::string_view name, const InodeData* inode,
                                bool was_absent) {
  if (!are_kept()) {
    return {};
  }
  const std::string key = txn_.key(Part::change, parent, name);
  const auto before = TRY(txn_.find<ChangeData>(key));
  if (before) {
    forget(key, *before);
  }
  ChangeData change = before.value_or(ChangeData{.first = txn_.stamp, .was_absent = was_absent});
  const auto file = inode == nullptr ? std::nullopt : TRY(unclosed(inode->number));
  if (change.stand_in != 0) {
    const bool is_absence_seen = was_absent && change.last <= txn_.seen;
    const bool is_closed = inode != nullptr && (!file || file->version != 0);
    const bool is_given_up = inode == nullptr && TRY(StandIns(txn_).find_kept(change.stand_in));
    if (is_absence_seen || is_closed || is_given_up) {
      TRY(StandIns(txn_).drop(change));
    }
  }
  change.last = txn_.stamp;
  change.counts = txn_.volume.drains_deletes;
  change.bytes = 0;
  change.is_unacknowledged = false;
  if (inode == nullptr && is_unseen(change)) {
    change.counts = false;
    if (change.stand_in != 0) {
      store(key, change);
    }
    return note_folder(parent, false);
  }
  if (inode != nullptr) {
    const bool is_whole = !file || may_have_been_closed(*file);
    change.counts = is_whole || change.is_superseded;
    change.bytes = TRY(StandIns(txn_).of(change)).used_bytes + (is_whole ? inode->used_bytes : 0);
  }
  store(key, change);
  return {};
}

bool Changes::is_unseen(const ChangeData& change) const {
  return change.was_absent && change.first > txn_.seen;
}

Result<bool> Changes::note_departure(uint64_t parent, std::string_view name, uint64_t inode,
                                     bool is_last_link) {
  if (!are_kept()) {
    return false;
  }
  const std::string key = txn_.key(Part::change, parent, name);
  auto change = TRY(txn_.find<ChangeData>(key));
  if (!change) {
    return false;  // The target has it.
  }
  if (const auto file = TRY(unclosed(inode)); file && !may_have_been_closed(*file)) {
    return false;
  }
  TRY(StandIns(txn_).drop(*change));
  change->is_superseded = true;
  change->stand_in = is_last_link ? inode : 0;
  change->removed = txn_.stamp;
  txn_.put(key, encode(*change));
  return is_last_link;
}

Result<void> Changes::forget_if_unseen(const std::string& place) {
  const std::string key = txn_.key(Part::change, place);
  const auto change = TRY(txn_.find<ChangeData>(key));
  if (change && change->stand_in == 0 && is_unseen(*change) &&
      !TRY(txn_.get(txn_.key(Part::entry, place)))) {
    forget(key, *change);
  }
  return {};
}

Result<void> Changes::note_folder(uint64_t number, bool counts) {
  if (!are_kept()) {
    return {};
  }
  const std::string key = txn_.key(Part::change, number);
  const auto before = TRY(txn_.find<ChangeData>(key));
  if (before) {
    forget(key, *before);
  }
  store(key, {.last = txn_.stamp, .counts = counts || (before && before->counts)});
  return {};
}

Result<void> Changes::note_attributes(const InodeData& inode) {
  if (inode.number == kRoot) {
    return note_folder(kRoot, true);
  }
  return note_all_names(inode);
}

Result<void> Changes::note_all_names(const InodeData& inode, Noting noting) {
  if (!are_kept()) {
    return {};
  }
  const auto note = [&](const Transaction::Record& record) -> Result<void> {
    const std::string key = txn_.key(Part::change, record.rest);
    const ChangeData before = TRY(txn_.find<ChangeData>(key)).value_or(ChangeData());
    if (noting == Noting::unless_noted && before.counts && before.stand_in == 0) {
      return {};
    }
    TRY(note_name(number_in(record.rest), std::string_view(record.rest).substr(sizeof(uint64_t)),
                  &inode));
    if (noting == Noting::unacknowledged && (!before.counts || before.is_unacknowledged)) {
      ChangeData change = TRY(txn_.find<ChangeData>(key)).value_or(ChangeData());
      change.is_unacknowledged = true;
      txn_.put(key, encode(change));
    }
    return {};
  };
  TRY(txn_.each(txn_.key(Part::name, inode.number), note));
  return {};
}

void Changes::add_writer(UnclosedData& file) {
  const bool was_last_quitter =
      std::erase(file.quitters, txn_.session) > 0 && file.quitters.empty();
  if (was_last_quitter || file.writers.empty()) {
    file.is_torn = false;
    file.quitters.clear();
  }
  file.writers.push_back({.session = txn_.session});
}

Result<uint64_t> Changes::begin_writing(const InodeData& inode, Writing how) {
  if (!are_kept()) {
    return 0;
  }
  const bool is_new = how == Writing::creates;
  UnclosedData file = TRY(unclosed(inode.number))
                          .value_or(UnclosedData{.version = is_new ? 0 : inode.version,
                                                 .size = inode.size,
                                                 .mtime = inode.mtime,
                                                 .used_bytes = inode.used_bytes});
  const bool is_log = how == Writing::appends && (file.is_log || inode.size == 0);
  bool has_changed = std::exchange(file.is_log, is_log) != is_log;
  const auto writer = std::ranges::find(file.writers, txn_.session, &WriterData::session);
  if (writer == file.writers.end()) {
    // An append takes nothing away from what was closed.
    txn_.overtakes_close = how != Writing::appends && !file.writers.empty() &&
                           std::ranges::all_of(file.writers, &WriterData::flushed);
    add_writer(file);
    has_changed = true;
  } else {
    has_changed |= std::exchange(writer->flushed, 0) != 0;
  }
  if (has_changed) {
    store(inode.number, file);
  }
  return file.version;
}

Result<void> Changes::forget_writing(InodeData& inode) {
  txn_.erase(txn_.key(Part::unclosed, inode.number));
  txn_.unclosed[inode.number].reset();
  return Content(txn_, inode).drop_shadow();
}

Result<void> Changes::note_whole(InodeData& inode) {
  const auto file = TRY(unclosed(inode.number));
  if (file && !file->writers.empty()) {
    return {};
  }
  if (file) {
    TRY(forget_writing(inode));
  }
  inode.closed = txn_.stamp;
  return note_all_names(inode);
}

// Whether no whole content would be given up for what the file has now.
Result<bool> Changes::has_only_grown(const InodeData& inode, const UnclosedData& file) const {
  if (file.version == 0) {
    return file.is_log;
  }
  return inode.size >= file.size &&
         !TRY(txn_.next(txn_.key(Part::shadow, inode.number))).has_value();
}

Result<void> Changes::keep_as_it_is(InodeData& inode, UnclosedData& file) {
  TRY(Content(txn_, inode).drop_shadow());
  file.version = inode.version;
  file.size = inode.size;
  file.mtime = inode.mtime;
  file.used_bytes = inode.used_bytes;
  file.is_torn = false;
  file.quitters.clear();
  store(inode.number, file);
  inode.closed = txn_.stamp;
  txn_.save(inode);
  return {};
}

Result<void> Changes::note_sync(InodeData& inode) {
  auto file = TRY(unclosed(inode.number));
  if (!file || file->version == inode.version) {
    return {};
  }
  TRY(keep_as_it_is(inode, *file));
  if (file->writers.empty()) {
    TRY(forget_writing(inode));
  }
  return note_all_names(inode);
}

Result<void> Changes::note_flush(const InodeData& inode) {
  auto file = TRY(unclosed(inode.number));
  if (!file) {
    return {};
  }
  if (contains(file->quitters, txn_.session)) {
    add_writer(*file);  // Its lease had lapsed.
  }
  for (WriterData& writer : file->writers) {
    writer.flushed = writer.session == txn_.session ? txn_.stamp : writer.flushed;
  }
  store(inode.number, *file);
  return note_all_names(inode);
}

Result<void> Changes::part(uint64_t number, Parting parting, const IsAwaited& is_awaited) {
  UnclosedData file = TRY(unclosed(number)).value_or(UnclosedData());
  const auto writer = std::ranges::find(file.writers, txn_.session, &WriterData::session);
  if (writer == file.writers.end()) {
    return {};
  }
  const uint64_t flushed = std::exchange(writer->flushed, 0);
  if (parting == Parting::still_open) {
    store(number, file);
    return {};
  }
  file.writers.erase(writer);
  const bool quits = parting == Parting::abandoned && flushed == 0;
  if (quits) {
    file.is_torn = true;
    file.quitters.push_back(txn_.session);
  }
  InodeData inode = TRY(txn_.inode(number));
  const bool has_news = file.version != inode.version;
  const bool is_finished = file.writers.empty() && !file.is_torn;
  if (!is_finished && !TRY(has_only_grown(inode, file))) {
    store(number, file);
    return {};
  }
  if (file.writers.empty()) {
    TRY(forget_writing(inode));
    const uint64_t closed = std::max(flushed == 0 ? txn_.stamp : flushed, inode.version);
    inode.closed = has_news ? closed : inode.closed;
    txn_.save(inode);
  } else {
    TRY(keep_as_it_is(inode, file));
  }
  if (!has_news) {
    return {};
  }
  if (quits) {
    return note_all_names(inode, Noting::unacknowledged);
  }
  const bool is_noted = is_finished && flushed >= inode.version && is_awaited(flushed);
  return note_all_names(inode, is_noted ? Noting::unless_noted : Noting::always);
}

}  // namespace stokefs::scratch
