#include "transfer/stage/unpacker.h"

#include <unistd.h>

#include "client/read/prefetch.h"
#include "core/text.h"
#include "transfer/archive/archive_reader.h"
#include "transfer/source/holes.h"
#include "transfer/source/path.h"
#include "transfer/stage/sorting_window.h"
#include "transfer/stage/streamed_members.h"

namespace stokefs {
namespace {

constexpr size_t kMaxArchivesAtOnce = 8;
constexpr uint64_t kWindowBytesInAll = 128 * kMiB;
constexpr size_t kBlocksAheadInAll = 8;

// Towards the limit on expansion.
constexpr uint64_t kBytesPerMember = 512;
constexpr uint64_t kBytesPerHole = 8 * kKiB;  // For each chunk of it.
constexpr uint64_t kBytesPerFolder = 4 * kKiB;

constexpr size_t kMaxShownNameBytes = 400;
constexpr size_t kMagicBytes = 8;

// A zip's directory is at its end, so one that cannot seek is read into memory if it is this small.
constexpr uint64_t kMaxHeldZipBytes = 256 * kMiB;
constexpr uint64_t kLargeZipBytes = 16 * kMiB;  // One thread at a time holds such.

using Choice = Selection::Choice;

std::string shown_member(std::string_view name) {
  return quote(name.substr(0, kMaxShownNameBytes)) +
         (name.size() > kMaxShownNameBytes ? "..." : "");
}

// One archive: a source, or one within another.
struct Scope {
  std::string shown;
  std::string folder;
  bool is_whole = false;
  bool may_skip = true;  // No checksum that comes later could show a member to have been wrong.
  uint64_t stamp = 0;
  uint64_t family = 0;
  size_t depth = 0;
  std::string advice;                   // For when it is cut off.
  StreamedMembers* streamed = nullptr;  // If it is a zip whose directory has yet to come.
};

class Unpacker {
 public:
  Unpacker(const Unpacking& unpacking, size_t at_once, std::recursive_mutex& large_zips)
      : work_(unpacking),
        large_zips_(large_zips),
        blocks_ahead_(std::max<size_t>(kBlocksAheadInAll / at_once, 2)),
        lane_(unpacking.packer),
        window_(lane_, kWindowBytesInAll / at_once) {}

  Result<void> read(const ArchiveJob& job) {
    job_ = &job;
    serial_ = unpacked_bytes_ = reported_bytes_ = 0;
    Scope scope{job.shown, job.folder, job.is_whole, true, job.file.facts.stamp};
    scope.advice = job.advice;
    if (!job.folder.empty()) {
      TRY(add_folder(scope, {job.file.facts.mtime_s, job.file.facts.mtime_ns}));
    }
    if (job.pieces.all.empty()) {
      return read_pipe(job, scope);
    }
    FileStream stream = job.pieces.open(blocks_ahead_);
    position_ = [&] { return stream.position(); };
    TRY(read_archive(stream, &stream, job.file.path, scope));
    work_.context.advance(minus_or_zero(stream.size(), reported_bytes_));
    return {};
  }

  Result<void> flush() { return window_.flush(); }

 private:
  // An error that names its archive already must not be blamed on the one around that.
  static Error blame(const Error& error, const Scope& scope, std::string_view place) {
    if (error.code == Errc::damaged) {
      return fail(Errc::invalid, "{} is cut off or damaged {}: {}{}{}", scope.shown, place,
                  error.message, scope.advice.empty() ? "" : ".\n", scope.advice);
    }
    return error.code == Errc::unsupported ? Error{Errc::invalid, error.within(scope.shown).message}
                                           : error;
  }

  // Standard input may be a file, which is then left ready to be read again.
  Result<void> read_pipe(const ArchiveJob& job, const Scope& scope) {
    PipeStream stream(job.pipe, work_.context.cancel_token());
    position_ = [&] { return stream.position(); };
    const Result<void> outcome = read_unseekable(stream, "", scope);
    if (job.input_stamp) {
      lseek(job.pipe, -static_cast<off_t>(stream.position()), SEEK_CUR);
    }
    return stamp_if_file(job.pipe) == job.input_stamp ? outcome : changed_error(job.shown);
  }

  Result<void> read_unseekable(Stream& input, std::string_view name, const Scope& scope) {
    const auto head = input.peek(kMagicBytes);
    if (!head || !ArchiveReader::has_directory(*head)) {
      return read_archive(input, nullptr, name, scope);
    }
    std::unique_lock turn(large_zips_, std::defer_lock);
    auto all = input.peek(kLargeZipBytes + 1);
    if (all && all->size() > kLargeZipBytes) {
      turn.lock();
      all = input.peek(kMaxHeldZipBytes + 1);
    }
    if (!all || all->size() > kMaxHeldZipBytes) {
      return all ? read_archive(input, nullptr, name, scope) : blame(all.error(), scope, "inside");
    }
    FileStream held(
        [bytes = *all](uint64_t offset, MutableBytes into) {
          copy_bytes(bytes.subspan(offset, into.size()), into);
          return Result<void>();
        },
        all->size(), 0);
    return read_archive(held, &held, name, scope);
  }

  Result<void> read_archive(Stream& input, FileStream* file, std::string_view name, Scope scope) {
    const auto opened = ArchiveReader::open(input, file, name);
    if (!opened) {
      return blame(opened.error(), scope, "at its start, or is not a tar, a zip or a 7z");
    }
    ArchiveReader& reader = **opened;
    scope.may_skip = scope.may_skip && !reader.is_compressed();
    StreamedMembers streamed;
    scope.streamed = reader.is_streamed_zip() ? &streamed : nullptr;
    std::string last_name;
    for (uint64_t number = 0;; ++number) {
      TRY(work_.context.cancel_token().check());
      const auto next = reader.next();
      if (!next) {
        return blame(
            next.error(), scope,
            number == 0 ? "at its start" : "at or after the member " + shown_member(last_name));
      }
      const std::optional<Member>& member = *next;
      if (!member) {
        return list_streamed(streamed, reader, scope);
      }
      if (const auto taken = take(reader, *member, number, scope); !taken) {
        return blame(taken.error(), scope, "in the member " + shown_member(member->name));
      }
      last_name = member->name;
      report_progress();
    }
  }

  Result<void> list_streamed(StreamedMembers& streamed, const ArchiveReader& reader,
                             const Scope& scope) {
    const auto entries = streamed.finish(reader.late_directory());
    if (!entries) {
      return blame(entries.error(), scope, "at its end");
    }
    for (const StreamedMembers::Entry& entry : *entries) {
      TRY(list(entry.found, entry.choice, entry.found.path, scope));
    }
    return {};
  }

  Result<void> list(const Found& found, Choice choice, std::string_view name, const Scope& scope) {
    const size_t folders = work_.lists ? TRY(work_.intake.add(found, choice)) : 0;
    return charge(folders * (kBytesPerFolder + found.path.size()), name, scope);
  }

  Result<std::string> path_of(std::string_view name, const Member& member, const Scope& scope) {
    auto path = clean_path(name);
    if (path) {
      *path = joined(scope.folder, *path);
    }
    if (const auto verdict = path ? check_path_limits(*path) : path.error(); !verdict) {
      return fail(Errc::invalid, "the member {} of {} {}{}", shown_member(member.name), scope.shown,
                  name.data() == member.name.data() ? "" : "is a hard link whose target ",
                  verdict.error().message);
    }
    if (name.starts_with('/') && !std::exchange(has_warned_of_slash_, true)) {
      warn(fmt::format("removing the leading slash from names in {}", scope.shown));
    }
    return path;
  }

  [[nodiscard]] Facts facts_of(uint32_t mode, const timespec& mtime, const Scope& scope) {
    return {.mtime_s = mtime.tv_sec,
            .mtime_ns = static_cast<uint32_t>(std::clamp<long>(mtime.tv_nsec, 0, 999'999'999)),
            .mode = mode,
            .uid = uid_,
            .gid = gid_,
            .origin = job_->origin,
            .flags = Facts::unpacked,
            .family = scope.family,
            .serial = ++serial_};
  }

  Result<void> take(ArchiveReader& reader, const Member& member, uint64_t number,
                    const Scope& scope) {
    Found found{TRY(path_of(member.name, member, scope)),
                facts_of(member.mode, member.mtime, scope)};
    found.facts.stamp = hash_of(memory_of(Id{scope.stamp, number})).low;
    found.xattrs = member.xattrs;
    const bool is_directory = S_ISDIR(member.mode) && !member.is_hard_link;
    const bool is_file = S_ISREG(member.mode) && !member.is_hard_link;
    if (!is_directory && found.path == scope.folder) {
      return fail(Errc::invalid, "the member {} of {} has no name", quote(member.name),
                  scope.shown);
    }
    if (is_file && work_.intake.options().unpack_nested && !archive_stem(found.path).empty()) {
      return take_archive(reader, member, found, scope);
    }
    const Selection& selection = work_.intake.selection();
    const Choice choice = scope.is_whole ? selection.choose_by_excludes(found.path, is_directory)
                                         : selection.choose(found.path, is_directory);
    if (choice == Choice::left) {
      return {};
    }
    TRY(charge(kBytesPerMember + member.xattrs.size() +
                   (is_file && !member.is_sparse ? member.size.value_or(0) : 0),
               member.name, scope));
    if (member.is_hard_link) {
      found.facts.flags |= Facts::hard_link;
      found.extra = TRY(path_of(member.target, member, scope));
    } else if (S_ISLNK(member.mode)) {
      if (member.target.empty() || member.target.size() > kMaxLinkTargetBytes) {
        return fail(Errc::invalid, "the link {} of {} must have a target of 1 to {} bytes",
                    shown_member(member.name), scope.shown, kMaxLinkTargetBytes);
      }
      found.extra = member.target;
    } else if (is_file) {
      TRY(scope.streamed != nullptr ? scope.streamed->look_at(reader) : Result<void>());
      found.facts.size = TRY(send(reader, member, found, scope));
    } else if (!is_directory) {
      if (work_.lists) {
        work_.intake.skip_special(member.mode, shown_member(member.name) + " in " + scope.shown);
      }
      return {};
    }
    if (scope.streamed == nullptr) {
      return list(found, choice, member.name, scope);
    }
    scope.streamed->add(number, std::move(found), choice);
    return {};
  }

  Result<void> add_folder(const Scope& scope, const timespec& mtime) {
    const Choice choice =
        scope.is_whole ? Choice::taken : work_.intake.selection().choose(scope.folder, true);
    if (work_.lists) {
      TRY(work_.intake.add({scope.folder, facts_of(S_IFDIR | 0755, mtime, scope)}, choice));
    }
    return {};
  }

  Result<void> take_archive(ArchiveReader& reader, const Member& member, const Found& found,
                            const Scope& outer) {
    const Selection& selection = work_.intake.selection();
    const std::string_view folder = archive_stem(found.path);
    const Choice choice = outer.is_whole ? std::min(selection.choose_by_excludes(found.path, false),
                                                    selection.choose_by_excludes(folder, true))
                                         : selection.choose_archive(found.path);
    if (choice == Choice::left) {
      return {};
    }
    const Scope scope{.shown = shown_member(member.name) + " in " + outer.shown,
                      .folder = std::string(folder),
                      .is_whole = choice == Choice::taken,
                      .may_skip = outer.may_skip && reader.is_tar(),
                      .stamp = found.facts.stamp,
                      .family = found.facts.serial,
                      .depth = outer.depth + 1};
    if (scope.depth > kMaxArchiveNesting) {
      return fail(Errc::invalid, "{} is deeper than the limit of {} archives within an archive",
                  scope.shown, kMaxArchiveNesting);
    }
    TRY(charge(kBytesPerMember + member.size.value_or(0), member.name, outer));
    TRY(add_folder(scope, member.mtime));
    return read_unseekable(reader, member.name, scope);
  }

  // Gives the file's size, and notes its holes. Its last chunk goes only once the reader has
  // checked all of it.
  Result<uint64_t> send(ArchiveReader& reader, const Member& member, Found& found,
                        const Scope& scope) {
    FileChunks file{FileChunks::key_of(found.path), found.facts.stamp, member.size.value_or(0)};
    if (file.size > kMaxFileBytes) {
      return file.size;  // Which the intake refuses.
    }
    if (file.size > 0 && scope.may_skip && !member.is_sparse && work_.ledger.claim_by_stamp(file)) {
      return file.size;
    }
    if (file.size > 0 && file.size <= kSmallFileBytes && !member.is_sparse) {
      const Buffer bytes = window_.room_for(file.size);
      TRY(reader.read_into(bytes.bytes()));
      TRY(reader.peek(1));
      TRY(window_.add(found.path, file.at(0), bytes));
      return file.size;
    }
    file.size = 0;
    for (uint64_t number = 0; !TRY(reader.peek(1)).empty(); ++number) {
      const uint64_t most = std::min(kChunkBytes, member.size.value_or(UINT64_MAX) - file.size);
      if (member.is_sparse && TRY(reader.skip_hole(most))) {
        TRY(charge(kBytesPerHole, member.name, scope));
        add_hole(found.holes, number);
        file.size += most;
        continue;
      }
      const Buffer bytes(most);
      const size_t count = TRY(reader.read_into(bytes.bytes()));
      TRY(reader.peek(1));
      TRY(charge(member.size && !member.is_sparse ? 0 : count, member.name, scope));
      const uint64_t offset = std::exchange(file.size, file.size + count);
      // A copy of a short one, so that a blob's worth of them does not hold gigabytes.
      TRY(lane_.add(
          {.note = file.at(number),
           .file_offset = offset,
           .bytes = count == bytes.size() ? bytes : Buffer::copy_of(bytes.bytes().first(count))}));
      report_progress();
    }
    return file.size;
  }

  Result<void> charge(uint64_t bytes, std::string_view name, const Scope& scope) {
    const uint64_t packed_bytes = std::max(job_->file.facts.size, position_());
    const uint64_t limit = work_.intake.options().max_unpacked_bytes.value_or(
        kFreeExpansionBytes + (kMaxExpansion * packed_bytes));
    if (bytes > minus_or_zero(limit, unpacked_bytes_)) {
      return fail(Errc::invalid,
                  "with the member {} of {}, the archive would expand beyond its limit of {}.\n"
                  "If that is no mistake, raise the limit with --max-unpacked.",
                  shown_member(name), scope.shown, format_size(limit));
    }
    unpacked_bytes_ += bytes;
    return {};
  }

  void report_progress() {
    if (const uint64_t position = position_(); position > reported_bytes_) {
      work_.context.advance(position - std::exchange(reported_bytes_, position));
    }
  }

  void warn(std::string_view message) {
    if (work_.lists) {
      work_.context.warn(message);
    }
  }

  const Unpacking& work_;
  std::recursive_mutex& large_zips_;
  size_t blocks_ahead_;
  Packer::Lane lane_;
  SortingWindow window_;
  uid_t uid_ = geteuid();
  gid_t gid_ = getegid();
  bool has_warned_of_slash_ = false;

  const ArchiveJob* job_ = nullptr;
  std::function<uint64_t()> position_;  // In the job's archive.
  uint64_t reported_bytes_ = 0;
  uint64_t unpacked_bytes_ = 0;
  uint64_t serial_ = 0;
};

}  // namespace

Result<void> unpack(const Unpacking& unpacking, std::span<const ArchiveJob* const> archives) {
  for (const ArchiveJob* archive : archives) {
    unpacking.context.expect_bytes(archive->file.facts.size);
  }
  const size_t at_once =
      std::min({archives.size(), kMaxArchivesAtOnce, unpacking.intake.options().jobs});
  std::atomic<size_t> next = 0;
  std::recursive_mutex large_zips;
  TaskGroup tasks(unpacking.context.cancel_token(), at_once);
  for (size_t i = 0; i < at_once; ++i) {
    tasks.submit([&]() -> Result<void> {
      Unpacker unpacker(unpacking, at_once, large_zips);
      for (size_t number = next++; number < archives.size(); number = next++) {
        TRY(unpacker.read(*archives[number]));
      }
      return unpacker.flush();
    });
  }
  TRY(tasks.finish());
  return unpacking.packer.finish();
}

}  // namespace stokefs
