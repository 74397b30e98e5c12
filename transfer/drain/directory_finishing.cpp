// Carries out the steps of a round that has been committed. What is no longer staged has been
// placed.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "transfer/drain/directory_target.h"
#include "transfer/source/path.h"

namespace stokefs::drain {

class DirectoryTarget::Finisher {
 public:
  Finisher(DirectoryTarget& target, Record& record)
      : target_(target),
        root_(target.root_.get()),
        record_folder_(target.record_.get()),
        record_(record),
        round_(RecordFile{.number = record.header.number}.name()),
        staged_(fmt::format("{}/{}-{}", round_, kStagedName, Id::random().hex())),
        cursor_(root_, FolderCursor::Syncing::yes) {}

  Result<void> run() {
    if (TRY(take_over())) {
      TRY(survey());
      for (const StepData& step : record_.steps) {
        Entry& entry = record_.entries[step.entry];
        TRY(about(entry.path, carry_out(step, entry)));
      }
      TRY(drop_changed_twins());
      TRY(cursor_.settle());
      if (renameat(record_folder_, staged_.c_str(), record_folder_,
                   joined(round_, "finished").c_str()) != 0) {
        return errno == ENOENT ? taken_over() : os_error(errno, "cannot finish the round");
      }
    }
    return renew_fingerprints();
  }

 private:
  static Error taken_over() { return fail(Errc::conflict, "another has taken over the round"); }

  // False if all steps are done.
  Result<bool> take_over() const {
    const std::vector<std::string> names =
        TRY(list_directory(TRY(open_folder(record_folder_, round_)).get()));
    for (const std::string& name : names) {
      if (name.starts_with(kStagedName)) {
        TRY(checked(
            renameat(record_folder_, joined(round_, name).c_str(), record_folder_, staged_.c_str()),
            "cannot take over the round"));
        TRY(open_folder(record_folder_, staged_));  // A link would lead out of the target.
        return true;
      }
    }
    return false;
  }

  Result<void> check_is_ours() const {
    return TRY(status_of(record_folder_, staged_)) ? Result<void>() : taken_over();
  }

  // As far as the target keeps the time.
  static bool has_size_and_time(const Entry& entry, const struct stat& there) {
    return std::cmp_equal(there.st_size, entry.size) && there.st_mtim.tv_sec == entry.mtime.s() &&
           std::cmp_less_equal(there.st_mtim.tv_nsec, entry.mtime.ns());
  }

  // An earlier try may have given it its new time.
  [[nodiscard]] bool is_foreign(size_t number, const struct stat& there) const {
    return !has_size_and_time(record_.entries[number], there) &&
           record_.is_foreign(number, found_of(there));
  }

  // A folder that someone else has changed must go on showing that.
  Result<void> survey() {
    for (const StepData& step : record_.steps) {
      const Entry& entry = record_.entries[step.entry];
      if (step.move == Move::remove) {
        dropped_.insert(entry.path);
      } else if (step.move == Move::set_attributes && S_ISDIR(entry.mode)) {
        const auto folder = TRY(find_folder(root_, entry.path));
        if (folder && TRY(mtime_of(folder->get())) == step.old_mtime) {
          untouched_.insert(entry.path);
        }
      }
    }
    return {};
  }

  // A renamed file is a link to its old name until that is removed, so a write there changes it.
  // Its new name is then left missing, which its folder's time shows to the next check.
  Result<void> drop_changed_twins() {
    for (const StepData& step : record_.steps) {
      if (step.move != Move::place) {
        continue;
      }
      TRY(drop_if_changed(record_.entries[step.entry]));
      for (const size_t member : entries_below(record_.entries[step.entry].path)) {
        TRY(drop_if_changed(record_.entries[member]));
      }
    }
    return {};
  }

  // It is set aside, since the write may also have come by this name.
  Result<void> drop_if_changed(const Entry& entry) {
    if (!S_ISREG(entry.mode) || entry.presence != Presence::present) {
      return {};
    }
    const std::string name(name_of(entry.path));
    const Result<int> folder = cursor_.enter(folder_of(entry.path));
    const auto file = folder ? TRY(status_of(*folder, name)) : std::nullopt;
    if (!file || !S_ISREG(file->st_mode) || file->st_nlink == 1 ||
        has_size_and_time(entry, *file) || fingerprint_of(found_of(*file)) == entry.fingerprint) {
      return {};
    }
    TRY(set_aside(*folder, entry.path, *file));
    return TRY(status_of(*folder, name)) ? move_to_trash(*folder, name) : Result<void>();
  }

  std::vector<size_t> entries_below(const std::string& top) {
    for (size_t number = by_path_.size(); number < record_.entries.size(); ++number) {
      by_path_.emplace(record_.entries[number].path, number);
    }
    std::vector<size_t> numbers;
    const std::string prefix = top + "/";
    for (auto each = by_path_.lower_bound(prefix);
         each != by_path_.end() && each->first.starts_with(prefix); ++each) {
      numbers.push_back(each->second);
    }
    return numbers;
  }

  Result<void> carry_out(const StepData& step, Entry& entry) {
    if (step.move == Move::place) {
      return place(step, entry);
    }
    TRY(check_is_ours());
    const Result<int> folder = cursor_.enter(folder_of(entry.path));
    if (!folder) {
      return folder.error().code == Errc::not_found ? Result<void>() : folder.error();
    }
    const std::string name(entry.path.empty() ? "." : name_of(entry.path));
    const auto there = TRY(status_of(*folder, name));
    const uint32_t mode = step.move == Move::remove ? step.old_mode : entry.mode;
    if (!there || S_ISDIR(there->st_mode) != S_ISDIR(mode) || is_foreign(step.entry, *there)) {
      return {};
    }
    if (step.move == Move::remove) {
      Result<void> removed = remove(*folder, name, mode);
      if (removed || check_movable(*folder, name, record_folder_)) {
        return removed;
      }
      // Someone has protected it, which must not hold up every later round and restore.
      entry.presence = entry.presence == Presence::erased ? Presence::leftover : entry.presence;
      return {};
    }
    if (!entry.path.empty()) {
      apply_access(*folder, name.c_str(), entry);
    }
    if (!S_ISDIR(mode) || untouched_.contains(entry.path)) {
      apply_times(*folder, name.c_str(), entry);
      retimed_.insert(step.entry);
    }
    return {};
  }

  // A folder stays if it has what others have put there.
  Result<void> remove(int folder, const std::string& name, uint32_t mode) const {
    if (!S_ISDIR(mode)) {
      return move_to_trash(folder, name);
    }
    if (unlinkat(folder, name.c_str(), AT_REMOVEDIR) != 0 && errno != ENOTEMPTY &&
        errno != EEXIST) {
      return os_error(errno, "cannot remove it");
    }
    return {};
  }

  // By way of the staged files, so that it fails once another has taken over.
  Result<void> move_to_trash(int folder, const std::string& name) const {
    const std::string trash = joined(staged_, Id::random().hex());
    TRY(checked(renameat(folder, name.c_str(), record_folder_, trash.c_str()), "cannot remove it"));
    unlinkat(record_folder_, trash.c_str(), 0);
    return {};
  }

  Result<void> place(const StepData& step, const Entry& entry) {
    if (step.staged.find('/') != std::string::npos) {
      return fail(Errc::damaged, "the record is damaged");
    }
    const std::string staged = joined(staged_, step.staged);
    const auto fresh = TRY(status_of(record_folder_, staged));
    if (!fresh) {
      return check_is_ours();
    }
    const int folder = TRY(cursor_.make(folder_of(entry.path)));
    const std::string name(name_of(entry.path));
    const auto old = TRY(status_of(folder, name));
    if (old && S_ISDIR(entry.mode) && old->st_ino == step.staged_inode &&
        fresh->st_ino != step.staged_inode) {
      return {};
    }
    if (old && (S_ISDIR(old->st_mode) || S_ISDIR(entry.mode))) {
      TRY(save_what_others_have(folder, *old, step, entry));
      // Where two names cannot be exchanged, as on NFS, the name is missing for a moment.
      if (S_ISDIR(entry.mode) &&
          renameat2(record_folder_, staged.c_str(), folder, name.c_str(), RENAME_EXCHANGE) == 0) {
        return {};
      }
      TRY(move_to_trash(folder, name));
    } else if (old && is_foreign(step.entry, *old)) {
      TRY(set_aside(folder, entry.path, *old));
    }
    TRY(checked(renameat(record_folder_, staged.c_str(), folder, name.c_str()),
                "cannot put it in place"));
    // rename() leaves both where they are names of one file.
    unlinkat(record_folder_, staged.c_str(), 0);
    return {};
  }

  // Once another has taken over, the file may be a later round's.
  Result<void> set_aside(int folder, const std::string& path, const struct stat& file) const {
    TRY(check_is_ours());
    const std::string name(name_of(path));
    const std::string aside(name_of(path_when_replaced(path, fingerprint_of(found_of(file)))));
    target_.warn_of_foreign_file(path, std::string(folder_of(path)) + aside);
    if (duplicate(folder, name, folder, aside)) {
      return {};
    }
    // Its owner may let nobody link to it or read it.
    TRY(check_is_ours());
    return checked(renameat(folder, name.c_str(), folder, aside.c_str()), "cannot keep the old",
                   name);
  }

  // In a folder that is about to be replaced. Whatever is not dropped is then carried over.
  Result<void> save_foreign_files(const std::string& top) {
    FolderCursor cursor(root_, FolderCursor::Syncing::no);
    for (const size_t number : entries_below(top)) {
      const Entry& entry = record_.entries[number];
      const bool is_placed =
          entry.presence == Presence::present && (is_object(entry.mode) || S_ISDIR(entry.mode));
      if (is_placed) {
        dropped_.insert(entry.path);
      }
      const Result<int> folder = cursor.enter(folder_of(entry.path));
      if (!folder && folder.error().code != Errc::not_found) {
        return folder.error();
      }
      const auto there =
          folder ? TRY(status_of(*folder, std::string(name_of(entry.path)))) : std::nullopt;
      if (!there || !is_foreign(number, *there)) {
        continue;
      }
      if (is_placed) {
        TRY(set_aside(*folder, entry.path, *there));
      } else {
        dropped_.erase(entry.path);
      }
    }
    return {};
  }

  // What the volume never had goes into the new folder, or else beside what replaces it.
  Result<void> save_what_others_have(int folder, const struct stat& old, const StepData& step,
                                     const Entry& entry) {
    const std::string name(name_of(entry.path));
    const std::string aside(name_of(path_when_replaced(entry.path, entry.content.low)));
    if (!S_ISDIR(old.st_mode)) {
      const bool is_old_file = is_object(step.old_mode) && !is_foreign(step.entry, old);
      return is_old_file ? Result<void>() : set_aside(folder, entry.path, old);
    }
    TRY(save_foreign_files(entry.path));
    const Fd from = TRY(open_folder(folder, name));
    if (S_ISDIR(entry.mode)) {
      return carry_over(from.get(),
                        TRY(open_folder(record_folder_, joined(staged_, step.staged))).get(),
                        entry.path, dropped_);
    }
    TRY(duplicate(folder, name, folder, aside));
    TRY(carry_over(from.get(), TRY(open_folder(folder, aside)).get(), entry.path, dropped_));
    unlinkat(folder, aside.c_str(), AT_REMOVEDIR);  // If it is empty.
    return {};
  }

  Result<void> renew_fingerprints() {
    for (const StepData& step : record_.steps) {
      Entry& entry = record_.entries[step.entry];
      if (step.move != Move::set_attributes || !is_object(entry.mode)) {
        continue;
      }
      const auto folder = TRY(find_folder(root_, folder_of(entry.path)));
      const auto status =
          folder ? TRY(status_of(folder->get(), std::string(name_of(entry.path)))) : std::nullopt;
      if (status && (retimed_.contains(step.entry) || !is_foreign(step.entry, *status))) {
        entry.fingerprint = fingerprint_of(found_of(*status));
      }
    }
    return {};
  }

  DirectoryTarget& target_;
  int root_;
  int record_folder_;
  Record& record_;
  std::string round_;
  std::string staged_;
  FolderCursor cursor_;
  std::set<std::string> dropped_;
  std::set<std::string> untouched_;
  std::set<size_t> retimed_;                         // Entries.
  std::multimap<std::string_view, size_t> by_path_;  // The entries.
};

Result<void> DirectoryTarget::finish(Record& record) {
  return Finisher(*this, record).run();
}

}  // namespace stokefs::drain
