// Writes a round's files into its draft, and builds its new folders there.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/checksum.h"
#include "transfer/drain/directory_target.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

constexpr uint64_t kPieceBytes = 4 * kMiB;

// A smaller file is written under its content's name at once, and so is of no use to a later try.
constexpr uint64_t kLeastReusedBytes = 64 * kKiB;

struct Written {
  uint64_t offset;
  size_t length;
  uint32_t crc;
};

Result<std::vector<Written>> write_pieces(int fd, uint64_t size, PieceReader content) {
  std::vector<Written> pieces;
  for (auto piece = TRY(content.next(kPieceBytes, true)); piece.bytes.size() > 0;
       piece = TRY(content.next(kPieceBytes, true))) {
    TRY(write_at(fd, piece.bytes.bytes(), piece.offset));
    sync_file_range(fd, piece.offset, piece.bytes.size(), SYNC_FILE_RANGE_WRITE);  // Only a hint.
    pieces.push_back({piece.offset, piece.bytes.size(), crc32c(piece.bytes.bytes())});
  }
  if (pieces.empty() || pieces.back().offset + pieces.back().length != size) {
    TRY(checked(ftruncate(fd, size), "cannot set its size"));
  }
  return pieces;
}

// Past the page cache, where that can be dropped.
Result<void> read_back(int fd, std::span<const Written> pieces) {
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  for (const auto& [offset, length, crc] : pieces) {
    const Buffer copy(length);
    if (TRY(read_at(fd, copy.bytes(), offset)) != length || crc32c(copy.bytes()) != crc) {
      return fail(Errc::damaged, "it reads back wrongly after byte {}", offset);
    }
  }
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  return {};
}

}  // namespace

class DirectoryTarget::Stager {
 public:
  Stager(DirectoryTarget& target, RoundPlan& plan, const Transfer& transfer)
      : root_(target.root_.get()),
        record_(target.record_.get()),
        staged_(joined(target.draft_, kStagedName)),
        plan_(plan),
        entries_(plan.record.entries),
        transfer_(transfer),
        names_(plan.copies.size()) {}

  Result<void> run() {
    // A file's name is its content's. A second one is linked to the first, so it waits for that.
    std::vector<size_t> firsts;
    std::vector<size_t> seconds;
    std::set<std::string> wanted;
    for (size_t i = 0; i < plan_.copies.size(); ++i) {
      const Entry& entry = entries_[plan_.copies[i].entry];
      names_[i] = entry.content.hex();
      const bool is_first = is_object(entry.mode) && wanted.insert(names_[i]).second;
      if (is_first) {
        firsts.push_back(i);
        continue;
      }
      names_[i] = Id::random().hex();
      if (is_object(entry.mode)) {
        seconds.push_back(i);
      }
    }
    TRY(check_places());
    TRY(keep_only(wanted));
    for (std::vector<size_t> due = firsts; !due.empty(); due = TRY(unlink_changed_twins(firsts))) {
      TRY(stage_files(due));
    }
    TRY(stage_files(seconds));
    TRY(add_steps());
    TRY(checked(fsync(TRY(open_folder(record_, staged_)).get()), "cannot sync a folder"));
    return set_aside();
  }

 private:
  [[nodiscard]] std::string place_of(std::string_view name) const { return joined(staged_, name); }

  // A step that failed after the commit would hold up restores too.
  Result<void> check_places() const {
    FolderCursor cursor(root_, FolderCursor::Syncing::no);
    for (const Copy& copy : plan_.copies) {
      const std::string& path = entries_[copy.entry].path;
      if (copy.top != copy.entry) {
        continue;
      }
      if (const Result<int> folder = cursor.enter(folder_of(path))) {
        TRY(about(path, check_movable(*folder, std::string(name_of(path)), record_)));
      } else if (folder.error().code != Errc::not_found) {
        return about(path, folder.error());
      }
    }
    return {};
  }

  // A large file gets its content's name once it is whole. One that has other names is not ours to
  // change.
  Result<void> keep_only(const std::set<std::string>& wanted) const {
    const Fd folder = TRY(open_folder(record_, staged_));
    const std::vector<std::string> names = TRY(list_directory(folder.get()));
    for (const std::string& name : names) {
      const auto status = TRY(status_of(folder.get(), name));
      if (!wanted.contains(name) || !status || !S_ISREG(status->st_mode) || status->st_nlink > 1 ||
          std::cmp_less(status->st_size, kLeastReusedBytes)) {
        TRY(remove_tree(folder.get(), name));
      }
    }
    return {};
  }

  Result<void> stage_files(std::span<const size_t> numbers) {
    return in_parallel(numbers.size(), transfer_.failure, [&](size_t i) {
      return about(entries_[plan_.copies[numbers[i]].entry].path, stage_file(numbers[i]));
    });
  }

  // Someone may have written to one, by its old name, while the other files were being copied.
  Result<std::vector<size_t>> unlink_changed_twins(std::span<const size_t> numbers) {
    std::vector<size_t> changed;
    for (const size_t number : numbers) {
      Copy& copy = plan_.copies[number];
      const std::string place = place_of(names_[number]);
      const auto status = copy.twin == nullptr ? std::nullopt : TRY(status_of(record_, place));
      if (status && fingerprint_of(found_of(*status)) != entries_[copy.entry].fingerprint) {
        TRY(checked(unlinkat(record_, place.c_str(), 0), "cannot clear away unfinished work"));
        copy.twin = nullptr;
        changed.push_back(number);
      }
    }
    return changed;
  }

  Result<void> stage_file(size_t number) {
    const Copy& copy = plan_.copies[number];
    Entry& entry = entries_[copy.entry];
    const std::string place = place_of(names_[number]);
    const std::string first = place_of(entry.content.hex());
    if (entry.size >= kLeastReusedBytes && TRY(status_of(record_, place))) {
      apply_access(record_, place.c_str(), entry);
      apply_times(record_, place.c_str(), entry);
    } else if (place != first && linkat(record_, first.c_str(), record_, place.c_str(), 0) == 0) {
      apply_access(record_, place.c_str(), entry);
    } else if (S_ISLNK(entry.mode)) {
      TRY(checked(symlinkat(entry.target.c_str(), record_, place.c_str()), "cannot make a link"));
      apply_access(record_, place.c_str(), entry);
      apply_times(record_, place.c_str(), entry);
    } else if (link_twin(copy, place)) {
      return {};
    } else {
      TRY(write_file(entry, place));
    }
    const auto status = TRY(status_of(record_, place));
    if (!status) {
      return fail(Errc::conflict, "another drainer has been at work there");
    }
    entry.fingerprint = fingerprint_of(found_of(*status));
    return {};
  }

  // Files are only ever replaced, so two names can share one. Its time must stay as it is.
  [[nodiscard]] bool link_twin(const Copy& copy, const std::string& place) {
    if (copy.twin == nullptr) {
      return false;
    }
    Entry& entry = entries_[copy.entry];
    const auto folder = open_folder(root_, folder_of(copy.twin->path));
    const std::string name(name_of(copy.twin->path));
    struct stat status{};
    const bool is_linked =
        folder && fstatat(folder->get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        is_as_drained(*copy.twin, found_of(status)) && std::cmp_equal(status.st_size, entry.size) &&
        status.st_mtim.tv_sec == entry.mtime.s() &&
        (copy.twin->fingerprint == 0 || copy.twin->mtime == entry.mtime) &&
        linkat(folder->get(), name.c_str(), record_, place.c_str(), 0) == 0;
    if (is_linked && (!entry.xattrs.empty() || !has_same_access(*copy.twin, entry))) {
      apply_access(record_, place.c_str(), entry);
    }
    entry.fingerprint = fingerprint_of(found_of(status));
    return is_linked;
  }

  Result<void> write_file(const Entry& entry, const std::string& place) const {
    const std::string partial =
        entry.size < kLeastReusedBytes ? place : place_of(Id::random().hex());
    const Fd fd(openat(record_, partial.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOATIME | O_CLOEXEC,
                       S_IRUSR | S_IWUSR));
    TRY(checked(fd.get(), "cannot make a file"));
    const Result<void> written = [&]() -> Result<void> {
      const std::vector<Written> pieces =
          TRY(write_pieces(fd.get(), entry.size, transfer_.read(entry)));
      apply_access(record_, partial.c_str(), entry);
      apply_times(record_, partial.c_str(), entry);
      TRY(checked(fsync(fd.get()), "cannot sync it"));
      TRY(read_back(fd.get(), pieces));
      if (partial == place) {
        return {};
      }
      return checked(renameat(record_, partial.c_str(), record_, place.c_str()),
                     "cannot rename it");
    }();
    if (written) {
      transfer_.on_written();
    } else {
      unlinkat(record_, partial.c_str(), 0);
    }
    return written;
  }

  // A new folder's members follow it among the copies.
  Result<void> add_steps() {
    std::vector<StepData> steps;
    for (size_t top = 0; top < plan_.copies.size();) {
      const Copy& copy = plan_.copies[top];
      StepData& step = steps.emplace_back(StepData{.move = Move::place,
                                                   .entry = static_cast<uint32_t>(copy.entry),
                                                   .old_mode = copy.old_mode,
                                                   .staged = names_[top]});
      std::vector<size_t> members;
      for (; top < plan_.copies.size() && plan_.copies[top].top == copy.entry; ++top) {
        members.push_back(top);
      }
      if (S_ISDIR(entries_[copy.entry].mode)) {
        TRY(about(entries_[copy.entry].path, build_folder(step, std::move(members))));
      }
    }
    plan_.record.steps.insert(plan_.record.steps.begin(), steps.begin(), steps.end());
    return {};
  }

  Result<void> build_folder(StepData& step, std::vector<size_t> members) const {
    const auto entry_at = [this](size_t copy) -> const Entry& {
      return entries_[plan_.copies[copy].entry];
    };
    const auto place_at = [&](size_t copy) {
      return place_of(step.staged) + entry_at(copy).path.substr(entries_[step.entry].path.size());
    };
    std::ranges::sort(members, {},
                      [&](size_t copy) { return std::string_view(entry_at(copy).path); });
    FolderCursor cursor(record_, FolderCursor::Syncing::no);
    for (const size_t copy : members) {
      const std::string place = place_at(copy);
      const int folder = TRY(cursor.enter(folder_of(place)));
      const std::string name(name_of(place));
      if (S_ISDIR(entry_at(copy).mode)) {
        TRY(checked(mkdirat(folder, name.c_str(), S_IRWXU), "cannot make a folder"));
      } else {
        TRY(checked(renameat(record_, place_of(names_[copy]).c_str(), folder, name.c_str()),
                    "cannot fill a folder"));
      }
    }
    for (const size_t copy : members) {
      if (S_ISDIR(entry_at(copy).mode)) {
        const int folder = TRY(cursor.enter(place_at(copy)));
        apply_access(folder, ".", entry_at(copy));
        apply_times(folder, ".", entry_at(copy));
      }
    }
    for (const size_t copy : members) {
      if (S_ISDIR(entry_at(copy).mode)) {
        TRY(checked(fsync(TRY(cursor.enter(place_at(copy)))), "cannot sync a folder"));
      }
    }
    const auto status = TRY(status_of(record_, place_of(step.staged)));
    step.staged_inode = status ? status->st_ino : 0;
    return {};
  }

  Result<void> set_aside() const {
    FolderCursor cursor(root_, FolderCursor::Syncing::yes);
    for (const SetAside& each : plan_.set_aside) {
      const auto from = TRY(find_folder(root_, folder_of(each.path)));
      const std::string name(name_of(each.path));
      if (from && TRY(status_of(from->get(), name))) {
        TRY(transfer_.check_lease());
        TRY(about(each.path, duplicate(from->get(), name, TRY(cursor.make(folder_of(each.aside))),
                                       std::string(name_of(each.aside)))));
      }
    }
    return cursor.settle();
  }

  int root_;
  int record_;
  std::string staged_;
  RoundPlan& plan_;
  std::vector<Entry>& entries_;
  const Transfer& transfer_;
  std::vector<std::string> names_;  // Of each copy, in the draft.
};

Result<void> DirectoryTarget::stage(RoundPlan& plan, const Transfer& transfer) {
  TRY(take_draft(transfer.number));
  return Stager(*this, plan, transfer).run();
}

}  // namespace stokefs::drain
