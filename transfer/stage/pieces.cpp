#include "transfer/stage/pieces.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/file.h"
#include "core/hash.h"
#include "core/text.h"
#include "transfer/archive/archive_reader.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

constexpr size_t kTarHeaderBytes = 512;

using Places = std::map<std::string, size_t>;

constexpr std::array<std::string_view, 3> kAlphabets{"0123456789", "abcdefghijklmnopqrstuvwxyz",
                                                     "0123456789abcdef"};

// As an odometer turns, which gains a wheel when all have gone round.
std::string counted_up(std::string text, std::string_view alphabet) {
  size_t end = text.size();
  for (; end > 0 && text[end - 1] == alphabet.back(); --end) {
    text[end - 1] = alphabet.front();
  }
  const size_t digit = end == 0 ? std::string_view::npos : alphabet.find(text[end - 1]);
  if (digit == std::string_view::npos) {
    text.insert(end, 1, alphabet[1]);
  } else {
    text[end - 1] = alphabet[digit + 1];
  }
  return text;
}

// The counter is at the end of `head`.
std::vector<std::string> count_from(std::string head, const std::string& suffix,
                                    std::string_view alphabet, const Places& places) {
  std::vector<std::string> series;
  while (places.contains(head + suffix)) {
    series.push_back(head + suffix);
    head = counted_up(head, alphabet);
    if (!places.contains(head + suffix)) {
      head.append(2, alphabet.front());  // After "yz", split goes on with "zaaa".
    }
  }
  return series;
}

// The longest, by any way of counting. A name that does not say that it is of an archive must at
// least end as a first piece's does.
std::vector<std::string> series_from(const std::string& first, const Places& places,
                                     const Places& all) {
  const size_t archive_bytes = archive_of_piece(first).size();
  if (archive_bytes == 0 && !ends_as_first_piece(first)) {
    return {};
  }
  std::vector ends{first.size()};
  // A suffix on another source's name makes a checksum or the like.
  const size_t dot = first.rfind('.');
  if (archive_bytes > 0 && dot > archive_bytes + 1 && !all.contains(first.substr(0, dot))) {
    ends.push_back(dot);
  }
  std::vector<std::string> longest;
  for (const size_t end : ends) {
    for (const std::string_view alphabet : kAlphabets) {
      auto series = count_from(first.substr(0, end), first.substr(end), alphabet, places);
      if (series.size() > longest.size()) {
        longest = std::move(series);
      }
    }
  }
  return longest;
}

std::vector<std::string> zip_series_from(const std::string& first, const Places& places) {
  const std::string stem = first.substr(0, first.size() - 2);
  std::vector<std::string> series;
  for (std::string next = first; places.contains(next);
       next = fmt::format("{}{:02}", stem, series.size() + 1)) {
    series.push_back(next);
  }
  if (const std::string last = stem + (stem.back() == 'z' ? "ip" : "IP"); places.contains(last)) {
    series.push_back(last);
  }
  return series;
}

Result<ArchiveReader::Kind> kind_of(const Pieces& pieces) {
  FileStream stream = pieces.open(0);
  auto kind = ArchiveReader::kind_of(stream);
  if (!kind && kind.error().code == Errc::damaged) {
    return ArchiveReader::Kind::unknown;
  }
  return kind;
}

// Of a zip or a 7z, whose reader would pass over whatever follows.
Result<bool> has_own_directory(FileStream& stream) {
  const auto reader = ArchiveReader::open(stream, &stream, "");
  const Result<std::optional<Member>> member = reader ? (*reader)->next() : reader.error();
  if (!member && member.error().code != Errc::damaged && member.error().code != Errc::unsupported) {
    return member.error();
  }
  return static_cast<bool>(member);
}

// Of a tar that is not compressed. Its last zeros may also be a member's, so this goes by the
// headers.
Result<bool> has_end_marker(FileStream& stream) {
  const auto reader = ArchiveReader::open(stream, &stream, "");
  Result<std::optional<Member>> member = reader ? (*reader)->next() : reader.error();
  while (member && *member) {
    member = (*reader)->next();
  }
  if (!member && member.error().code != Errc::damaged) {
    return member.error();
  }
  return static_cast<bool>(member);
}

// Of pieces that begin as an archive does.
Result<bool> goes_on_after_first(const Pieces& pieces) {
  const Pieces first{{pieces.all.front()}};
  FileStream stream = first.open(0);
  const Bytes head = TRY(stream.peek(kTarHeaderBytes));
  const bool is_plain_tar = ArchiveReader::is_plain_tar(head);
  if (!is_plain_tar && ArchiveReader::has_directory(head)) {
    return !TRY(has_own_directory(stream));
  }
  const Pieces rest{{pieces.all.begin() + 1, pieces.all.end()}};
  if (TRY(kind_of(rest)) == ArchiveReader::Kind::unknown) {
    return true;
  }
  // The next piece of a plain tar may happen to begin with a member.
  return is_plain_tar && !TRY(has_end_marker(stream));
}

bool has_first_counter(const std::string& name) {
  const std::string digits = name.substr(name.find_last_not_of(kAlphabets.front()) + 1);
  const auto number = parse_number<uint64_t>(digits);
  return number ? *number <= 1 : name.ends_with("aa") || name.ends_with(".a");
}

}  // namespace

Found Pieces::whole() const {
  Found found = all.front().file;
  for (const Piece& piece : std::span(all).subspan(1)) {
    found.facts.size += piece.file.facts.size;
    found.facts.stamp = hash_of(memory_of(Id{found.facts.stamp, piece.file.facts.stamp})).low;
  }
  return found;
}

std::string Pieces::shown() const {
  const auto show = [](const Piece& piece) { return piece.source->shown(piece.file.path); };
  if (all.size() == 1) {
    return show(all.front());
  }
  return fmt::format("the archive in the {} pieces {} to {}", all.size(), show(all.front()),
                     show(all.back()));
}

FileStream Pieces::open(size_t blocks_ahead) const {
  const auto read_at = [this](uint64_t offset, MutableBytes into) -> Result<void> {
    for (auto piece = all.begin(); piece != all.end() && !into.empty(); ++piece) {
      const uint64_t size = piece->file.facts.size;
      if (offset < size) {
        const size_t count = std::min<uint64_t>(into.size(), size - offset);
        TRY(reader_of(*piece->source, piece->file)(offset, into.first(count)));
        into = into.subspan(count);
      }
      offset = minus_or_zero(offset, size);
    }
    return {};
  };
  return {read_at, whole().facts.size, blocks_ahead};
}

std::string Pieces::advice() const {
  if (all.empty() || (all.size() == 1 && archive_of_piece(all.front().file.path).empty())) {
    return "";
  }
  // That of zip -s ends in ".zip", however many are missing before it.
  const bool ends_in_zip = all.size() > 1 && !archive_stem(all.back().file.path).empty();
  const Piece& last = all[all.size() - (ends_in_zip ? 2 : 1)];
  return fmt::format("If a piece is to follow {}, give that as a source too.",
                     last.source->shown(last.file.path));
}

Result<bool> Pieces::belong_together() const {
  const std::string& first = all.front().file.path;
  const bool is_archive = TRY(kind_of(*this)) != ArchiveReader::Kind::unknown;
  if (is_archive ? !TRY(goes_on_after_first(*this)) : archive_of_piece(first).empty()) {
    return false;
  }
  // The rest of a plain tar is a tar too, if it happens to begin with a member.
  const bool has_suffix = Path(first).extension() == Path(all.back().file.path).extension();
  if (!archive_of_piece(first).empty() &&
      !has_first_counter(has_suffix ? first.substr(0, first.rfind('.')) : first)) {
    return fail(Errc::invalid, "{} lacks its start.\nGive each earlier piece too.", shown());
  }
  if (!is_archive) {
    return fail(Errc::invalid,
                "{} does not begin as a tar, a zip or a 7z does.\n"
                "To stage the pieces as files, leave out --unpack.",
                shown());
  }
  return true;
}

std::string_view archive_of_piece(std::string_view path) {
  if (!archive_stem(path).empty()) {
    return {};
  }
  for (size_t end = path.size(); end-- > path.size() - name_of(path).size();) {
    const bool is_separator = path[end] == '.' || path[end] == '-' || path[end] == '_';
    if (is_separator && !archive_stem(path.substr(0, end)).empty()) {
      return path.substr(0, end);
    }
  }
  return {};
}

bool ends_as_first_piece(std::string_view path) {
  return path.ends_with("aa") || path.ends_with("00") || path.ends_with("01");
}

std::vector<std::vector<size_t>> find_series(std::span<const std::string> paths) {
  Places places;
  for (size_t place = 0; place < paths.size(); ++place) {
    places.emplace(paths[place], place);
  }
  const Places all = places;
  std::vector<std::vector<size_t>> found;
  while (!places.empty()) {
    const std::string first = places.begin()->first;
    const std::vector<std::string> series = lower_case(first).ends_with(".z01")
                                                ? zip_series_from(first, places)
                                                : series_from(first, places, all);
    if (series.size() < 2) {
      places.erase(first);
      continue;
    }
    found.emplace_back();
    for (const std::string& path : series) {
      found.back().push_back(places.extract(path).mapped());
    }
  }
  return found;
}

}  // namespace stokefs
