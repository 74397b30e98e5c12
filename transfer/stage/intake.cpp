#include "transfer/stage/intake.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "core/hash.h"
#include "core/text.h"
#include "core/xattrs.h"
#include "meta/protocol/protocol.h"
#include "meta/protocol/segment.h"
#include "transfer/archive/archive_reader.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

// These are zips inside, and files to their users.
bool is_document(std::string_view path) {
  const std::string name = lower_case(path);
  return std::ranges::any_of(
      std::array{".npz", ".pt", ".pth", ".ckpt", ".bin", ".keras", ".xlsx", ".docx", ".ods"},
      [&](const char* suffix) { return name.ends_with(suffix); });
}

void add_to_sum(Id& sum, std::string_view path, const Facts& facts, std::string_view extra,
                std::string_view xattrs) {
  thread_local Hasher hasher;
  hasher.reset().add(path).add(facts.mode).add(facts.uid).add(facts.gid).add(extra);
  if (!xattrs.empty()) {
    hasher.add(xattrs);
  }
  const Id hash = hasher.add(S_ISDIR(facts.mode) ? 0 : facts.stamp).result();
  sum = {sum.high + hash.high, sum.low + hash.low};
}

// `find data` writes data/x for the source's x, and the source may have a data/x too.
Result<void> check_is_unambiguous(const FileList& list, std::span<const std::string> sources) {
  for (const Path source : sources) {
    std::error_code unknown;
    const std::string plain = (source.lexically_normal() / "").parent_path();
    if (source.is_relative() && list.is_all_within(plain) &&
        std::filesystem::exists(source / plain, unknown)) {
      return fail(
          Errc::invalid,
          "the list's paths all begin with {}, which is both the source and a folder in it.\n"
          "Write them from the source's top, and give the source as an absolute path.",
          quote(plain));
    }
  }
  return {};
}

}  // namespace

std::optional<Id> stamp_if_file(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  Hasher hasher;
  return hasher.add(status.st_size).add(status.st_mtim.tv_sec).add(status.st_mtim.tv_nsec).result();
}

Result<std::unique_ptr<Intake>> Intake::open(const ClusterFile& cluster,
                                             const StageOptions& options,
                                             const CancelToken& cancel_token) {
  auto intake = std::make_unique<Intake>(options);
  STOKEFS_CHECK(!options.sources.empty());
  if (std::ranges::count(options.sources, "-") + (options.files_from == "-" ? 1 : 0) > 1) {
    return fail(Errc::invalid, "standard input can be read only once");
  }
  for (const std::string& source : options.sources) {
    TRY(intake->add_source(source, cluster, cancel_token));
  }
  if (options.parts > 1 && !intake->archives_.empty()) {
    return fail(Errc::invalid, "parts cannot share {}.\nStage it without --part.",
                intake->archives_.front().shown);
  }
  std::ranges::sort(intake->identities_);
  intake->selection_ = {.includes = options.includes, .excludes = options.excludes};
  if (!options.files_from.empty()) {
    FileList list =
        TRY(FileList::read(options.files_from, options.is_nul_separated, intake->list_roots(),
                           std::bind_front(&Intake::may_have, intake.get())));
    TRY(check_is_unambiguous(list, options.sources));
    intake->selection_.list = std::move(list);
  }
  return intake;
}

Result<void> Intake::add_source(const std::string& text, const ClusterFile& cluster,
                                const CancelToken& cancel_token) {
  std::error_code unknown;
  const bool is_input = text == "-" && (options_.unpack || !std::filesystem::exists(text, unknown));
  if (is_input && options_.on_demand) {
    return fail(
        Errc::invalid,
        "standard input cannot be read again later.\nUse --unpack in place of --on-demand.");
  }
  if (is_input && !options_.unpack) {
    return fail(Errc::invalid, "standard input can be staged only as a tar.\nAdd --unpack.");
  }
  if (is_input && isatty(STDIN_FILENO) == 1) {
    return fail(Errc::invalid, "standard input is a terminal.\nPipe a tar into it.");
  }
  if (is_input || (options_.unpack && std::filesystem::is_fifo(text, unknown))) {
    pipes_.push_back(is_input ? Fd() : TRY(open_file(text, O_RDONLY | O_NONBLOCK)));
    archives_.push_back({.file = {.facts = {.stamp = Id::random().low}},
                         .pipe = is_input ? STDIN_FILENO : pipes_.back().get(),
                         .input_stamp = is_input ? stamp_if_file(STDIN_FILENO) : std::nullopt,
                         .shown = is_input ? "standard input" : quote(text)});
    identities_.emplace_back("-");
    return {};
  }
  if (text.starts_with(kScratchScheme)) {
    if (options_.follow_links) {
      return fail(Errc::unsupported,
                  "links in a volume cannot be followed here.\nStage from its mount.");
    }
    sources_.push_back(TRY(open_scratch_source(text, cluster, options_.timeout, cancel_token)));
  } else if (S3Address::is_one(text)) {
    sources_.push_back(
        TRY(open_s3_source(text, options_.endpoint, options_.timeout, cancel_token)));
  } else {
    sources_.push_back(TRY(open_local_source(text, options_.follow_links)));
  }
  source_texts_.push_back(text);
  identities_.push_back(sources_.back()->identity());
  return {};
}

Result<std::vector<std::string>> Intake::locators() const {
  std::vector<std::string> found;
  for (const auto& source : sources_) {
    if (found.emplace_back(source->locator()).empty()) {
      return fail(Errc::invalid, "--on-demand takes folders, files and S3, and {} is none of those",
                  quote(source->identity()));
    }
  }
  return found;
}

// What an archive has is known only once it has been read. A path that is left out need not exist.
bool Intake::may_have(std::string_view path) const {
  const bool is_taken = selection_.choose(path, false) == Selection::Choice::taken &&
                        selection_.choose(path, true) == Selection::Choice::taken;
  return !is_taken || options_.unpack_nested || !archives_.empty() ||
         std::ranges::any_of(sources_, [&](const auto& source) { return source->may_have(path); });
}

// As `find data` writes them, unless the source has a folder of that name itself.
std::vector<std::string> Intake::list_roots() const {
  std::vector<std::string> roots;
  for (const std::string& identity : identities_) {
    if (S3Address::is_one(identity)) {
      roots.insert(roots.end(), {identity, identity + "/"});
    }
  }
  for (const Path source : options_.sources) {
    std::error_code unknown;
    const bool is_folder = std::filesystem::is_directory(source, unknown);
    const auto add = [&](const Path& way) { roots.push_back(is_folder ? way / "" : way); };
    if (!std::filesystem::exists(source, unknown)) {
      continue;
    }
    add(absolute_path(source));
    add(is_folder ? std::filesystem::canonical(source, unknown) : source.lexically_normal());
    const std::string plain = (source.lexically_normal() / "").parent_path();
    if (is_folder && source.is_relative() &&
        (plain.starts_with("..") || !std::filesystem::exists(source / plain, unknown))) {
      add(plain);
    }
  }
  std::ranges::sort(roots, std::greater(), &std::string::size);
  return roots;
}

bool Intake::can_be_read_again() const {
  return std::ranges::all_of(archives_, [](const ArchiveJob& each) {
    return !each.pieces.all.empty() || each.input_stamp;
  });
}

std::string Intake::description() const {
  const size_t others = identities_.size() - 1;
  const std::string more = others > 0 ? fmt::format(" and {} more", others) : "";
  return identities_.front().substr(0, meta_rpc::kMaxSourceBytes - more.size()) + more;
}

Id Intake::identity() const {
  Key digest;
  for (const std::string& each : identities_) {
    digest = digest.derive({bytes_of(each)});
  }
  return load<Id>(digest.bytes);
}

std::string Intake::shown(uint32_t origin, std::string_view path) const {
  if (origin < sources_.size()) {
    return sources_[origin]->shown(path);
  }
  const ArchiveJob& archive = archives_.at(origin - sources_.size());
  path.remove_prefix(archive.folder.empty() ? 0 : std::min(path.size(), archive.folder.size() + 1));
  return path.empty() ? archive.shown : fmt::format("{} in {}", quote(path), archive.shown);
}

Result<void> Intake::list(StageContext& context) {
  context_ = &context;
  std::deque<Source::Sink> sinks;
  TaskGroup tasks(context.cancel_token(), options_.jobs);
  for (uint32_t origin = 0; origin < sources_.size(); ++origin) {
    const Source::Sink& sink =
        sinks.emplace_back(Source::Sink{std::bind_front(&Intake::sort_out, this, origin),
                                        std::bind_front(&Intake::take_lone_file, this, origin),
                                        std::bind_front(&Intake::skip_special, this)});
    tasks.submit([&, origin] { return sources_[origin]->list(selection_, tasks, sink); });
  }
  TRY(tasks.finish());
  TRY(join_pieces());
  for (const Found& found : lone_files_) {
    tasks.submit([&] { return sort_out_lone_file(found); });
  }
  TRY(tasks.finish());
  number_archives();
  find_state();
  for (const auto& source : sources_) {
    TRY(context.cancel_token().pause(std::max(source->stamps_hold_from(), Clock::now()) -
                                     Clock::now()));
  }
  return {};
}

bool Intake::trusts_stamps() const {
  return !options_.checksum && std::ranges::all_of(sources_, &Source::stamps_show_all_writes);
}

Result<void> Intake::sort_out(uint32_t origin, Found found) {
  found.facts.origin = origin;
  if (found.facts.is(Facts::clashing)) {
    return add_renamed(std::move(found));
  }
  const std::string_view folder =
      options_.unpack_nested && S_ISREG(found.facts.mode) ? archive_stem(found.path) : "";
  if (folder.empty()) {
    const Selection::Choice taken = selection_.choose(found.path, S_ISDIR(found.facts.mode));
    if (options_.unpack_nested && S_ISREG(found.facts.mode) && taken == Selection::Choice::taken &&
        ends_as_first_piece(found.path) && !archive_of_piece(found.path).empty() &&
        ++not_archives_ <= kWarningsOfOneKind) {
      context_->warn(
          shown(origin, found.path) +
          " stays a file; the pieces of an archive are unpacked only if each is given as a source");
    }
    TRY(add(found, taken));
  } else if (const auto choice = selection_.choose_archive(found.path);
             choice != Selection::Choice::left) {
    add_archive(in_one_piece(found), folder, choice == Selection::Choice::taken);
  }
  return {};
}

Result<void> Intake::add_renamed(Found found) {
  const std::string new_path = found.path + std::string(kFileSuffix);
  const Selection::Choice choice =
      std::min({std::max(selection_.choose(found.path, false), selection_.choose(new_path, false)),
                selection_.choose_by_excludes(found.path, false),
                selection_.choose_by_excludes(new_path, false)});
  if (choice == Selection::Choice::left) {
    return {};
  }
  const std::string clash =
      shown(found.facts.origin, found.path) + " is both an object and a folder";
  found.path = new_path;
  found.facts.flags |= Facts::renamed;
  if (const auto fits = check_path_limits(found.path); !fits) {
    return fail(Errc::invalid, "{}, and with {} added it {}", clash, kFileSuffix,
                fits.error().message);
  }
  if (++renamed_ <= kWarningsOfOneKind) {
    context_->warn(fmt::format("{}; the object is staged as {}", clash, quote(found.path)));
  }
  TRY(add(found, choice));
  return {};
}

Result<void> Intake::take_lone_file(uint32_t origin, Found found) {
  found.facts.origin = origin;
  const std::scoped_lock lock(mutex_);
  lone_files_.push_back(std::move(found));
  return {};
}

Result<void> Intake::join_pieces() {
  if (!options_.unpack) {
    return {};
  }
  std::vector<std::string> texts;
  texts.reserve(lone_files_.size());
  for (const Found& found : lone_files_) {
    texts.push_back(source_texts_[found.facts.origin]);
  }
  std::set<uint32_t> joined_origins;
  for (const std::vector<size_t>& series : find_series(texts)) {
    Pieces pieces;
    for (const size_t place : series) {
      pieces.all.push_back({&source_of(lone_files_[place].facts), lone_files_[place]});
    }
    if (TRY(pieces.belong_together())) {
      add_archive(pieces, "", false);
      series_advice_.emplace(pieces.all.back().file.path.size(), pieces.advice());
      for (const Piece& piece : pieces.all) {
        joined_origins.insert(piece.file.facts.origin);
      }
    }
  }
  std::erase_if(lone_files_,
                [&](const Found& each) { return joined_origins.contains(each.facts.origin); });
  return {};
}

Result<void> Intake::sort_out_lone_file(const Found& found) {
  const uint32_t origin = found.facts.origin;
  bool is_archive = options_.unpack && !archive_stem(found.path).empty();
  if (options_.unpack && !is_archive) {
    FileStream stream(reader_of(*sources_[origin], found), found.facts.size, 0);
    const auto kind = ArchiveReader::kind_of(stream);
    if (!kind && kind.error().code != Errc::damaged) {
      return kind.error();
    }
    is_archive = kind && *kind != ArchiveReader::Kind::unknown &&
                 !(*kind == ArchiveReader::Kind::zip && is_document(found.path));
    if (!is_archive && ++not_archives_ <= kWarningsOfOneKind) {
      context_->warn(shown(origin, found.path) + " is not a tar, a zip or a 7z, and stays a file");
    }
  }
  if (is_archive) {
    add_archive(in_one_piece(found), "", false);
  } else {
    TRY(add(found, selection_.choose(found.path, false)));
  }
  return {};
}

Pieces Intake::in_one_piece(const Found& file) const {
  return {.all = {Piece{&source_of(file.facts), file}}};
}

void Intake::add_archive(const Pieces& pieces, std::string_view folder, bool is_whole) {
  std::string advice = pieces.advice();
  // A piece after a missing one is read alone, and may be the first to fail.
  const std::string& path = pieces.all.front().file.path;
  const auto series = series_advice_.find(path.size());
  if (advice.empty() && archive_stem(path).empty() && series != series_advice_.end()) {
    advice = series->second;
  }
  const std::scoped_lock lock(mutex_);
  archives_.push_back({.pieces = pieces,
                       .file = pieces.whole(),
                       .shown = pieces.shown(),
                       .advice = std::move(advice),
                       .folder = std::string(folder),
                       .is_whole = is_whole});
}

Result<size_t> Intake::add(const Found& found, Selection::Choice choice) {
  if (choice == Selection::Choice::left) {
    return 0;
  }
  const Facts& facts = found.facts;
  if (S_ISREG(facts.mode) && facts.size > kMaxFileBytes) {
    return fail(Errc::invalid, "{} is larger than the {} that a file may be",
                shown(facts.origin, found.path), format_size(kMaxFileBytes));
  }
  if (found.xattrs.size() > kMaxXattrBytes) {
    return fail(Errc::invalid,
                "{} has more than the {} of extended attributes that a file may have",
                shown(facts.origin, found.path), format_size(kMaxXattrBytes));
  }
  context_->count_file();
  const std::scoped_lock lock(mutex_);
  if (!S_ISDIR(facts.mode) && !facts.is(Facts::unpacked)) {
    add_to_sum(sum_, found.path, facts, found.extra + found.holes, found.xattrs);
    has_plain_files_ = true;
  }
  const size_t before = listing_.directories().size();
  TRY(listing_.add(found, choice == Selection::Choice::taken));
  return listing_.directories().size() - before;
}

void Intake::skip_special(uint32_t mode, const std::string& shown) {
  if (++skipped_ <= kWarningsOfOneKind) {
    context_->warn(fmt::format("skipping the {} {}", special_kind(mode), shown));
  }
}

void Intake::summarise() {
  if (skipped_ > kWarningsOfOneKind) {
    context_->warn(
        fmt::format("skipping {} sockets, devices and named pipes in all", skipped_.load()));
  }
}

// Every part must give them the same numbers.
void Intake::number_archives() {
  std::ranges::sort(archives_, {}, [](const ArchiveJob& each) {
    return std::tie(each.file.facts.origin, each.file.path, each.file.extra, each.pipe);
  });
  auto origin = static_cast<uint32_t>(sources_.size());
  for (ArchiveJob& archive : archives_) {
    archive.origin = origin++;
  }
}

void Intake::find_state() {
  for (const Listing::Directory& directory : listing_.directories()) {
    if (directory.is_wanted && directory.is_listed) {
      add_to_sum(sum_, directory.path, directory.facts, "", directory.xattrs);
    }
  }
  Hasher hasher;
  hasher.add(sum_).add(identity()).add(selection_.digest()).add(options_.overrides.digest());
  for (const ArchiveJob& archive : archives_) {
    hasher.add(archive.origin).add(archive.file.path).add(archive.folder);
    hasher.add(archive.file.facts.stamp).add(geteuid()).add(getegid());
    hasher.add(options_.unpack_nested ? 1 : 0);
  }
  state_ = pipes_.empty() ? hasher.result() : Id();
}

}  // namespace stokefs
