#include "fs/stage/pieces.h"

#include <algorithm>
#include <map>

#include "core/hash.h"
#include "core/text.h"
#include "fs/archive/archive_reader.h"

namespace stokefs {
namespace {

constexpr size_t kTarEndMarkerBytes = 1024;

using Places = std::map<std::string, size_t>;

// As an odometer turns, whose wheels go from `low` to `high`.
std::string counted_up(std::string path, char low, char high) {
  size_t at = path.size() - 1;
  for (; at > 0 && path[at] == high; --at) {
    path[at] = low;
  }
  ++path[at];
  return path;
}

std::vector<std::string> series_from(const std::string& first, const Places& places) {
  const bool has_letters = first.ends_with("aa");
  if (!has_letters && !first.ends_with("00") && !first.ends_with("01")) {
    return {};
  }
  const char low = has_letters ? 'a' : '0';
  std::vector series{first};
  while (true) {
    const std::string next = counted_up(series.back(), low, has_letters ? 'z' : '9');
    const std::string widened =
        next + std::string(2, low);  // After "yz", split goes on with "zaaa".
    if (!places.contains(next) && !places.contains(widened)) {
      return series;
    }
    series.push_back(places.contains(next) ? next : widened);
  }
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

// Readers of such would pass over whatever follows.
bool is_whole_by_its_directory(const Piece& piece) {
  FileStream stream(reader_of(*piece.source, piece.file), piece.file.facts.size, 0);
  const auto head = stream.peek(kTarEndMarkerBytes);
  if (!head || !ArchiveReader::has_directory(*head)) {
    return false;
  }
  const auto reader = ArchiveReader::open(stream, &stream, "");
  return reader && (*reader)->next();
}

// Of a tar that is not compressed, whose next piece may happen to begin with a member.
Result<bool> lacks_end_marker(const Piece& piece) {
  const uint64_t size = piece.file.facts.size;
  const auto read = reader_of(*piece.source, piece.file);
  std::vector<uint8_t> end(std::min<uint64_t>(size, kTarEndMarkerBytes));
  TRY(read(0, end));
  if (!ArchiveReader::is_plain_tar(end)) {
    return false;
  }
  TRY(read(size - end.size(), end));
  return std::ranges::any_of(end, [](uint8_t byte) { return byte != 0; });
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

Result<bool> Pieces::belong_together() const {
  if (TRY(kind_of(*this)) == ArchiveReader::Kind::unknown) {
    return false;
  }
  if (is_whole_by_its_directory(all.front())) {
    return false;
  }
  const Pieces rest{{all.begin() + 1, all.end()}};
  if (TRY(kind_of(rest)) == ArchiveReader::Kind::unknown ||
      lower_case(all.front().file.path).ends_with(".z01")) {
    return true;
  }
  return lacks_end_marker(all.front());
}

std::vector<std::vector<size_t>> find_series(std::span<const std::string> paths) {
  Places places;
  for (size_t place = 0; place < paths.size(); ++place) {
    places.emplace(paths[place], place);
  }
  std::vector<std::vector<size_t>> found;
  while (!places.empty()) {
    const std::string first = places.begin()->first;
    const std::vector<std::string> series = lower_case(first).ends_with(".z01")
                                                ? zip_series_from(first, places)
                                                : series_from(first, places);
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
