#include "transfer/drain/record.h"

#include <algorithm>

#include "core/checksum.h"
#include "core/text.h"
#include "transport/common/codec.h"

namespace stokefs::drain {
namespace {

constexpr std::string_view kMagic = "STKR";
constexpr uint32_t kRecordFormat = 1;
constexpr std::string_view kPreviousInfix = "-after-";
constexpr size_t kItemsPerPage = 1024;

struct PageStart {
  uint32_t length;
  uint32_t crc;
};

Error damaged_record() {
  return fail(Errc::damaged, "it is damaged");
}

void append_page(std::string& file, const std::string& page) {
  const PageStart start{static_cast<uint32_t>(page.size()),
                        placed_crc32c({}, file.size(), bytes_of(page))};
  file.append(text_of(memory_of(start))).append(page);
}

template <class Item>
std::vector<Item> page_of(const std::vector<Item>& items, size_t page) {
  const auto at = [&](size_t number) {
    return items.begin() + std::min(number * kItemsPerPage, items.size());
  };
  return {at(page), at(page + 1)};
}

template <class Data>
Result<Data> take_page(Bytes file, size_t& offset) {
  if (file.size() - offset < sizeof(PageStart)) {
    return damaged_record();
  }
  const auto start = load<PageStart>(file.subspan(offset));
  const Bytes rest = file.subspan(offset + sizeof(start));
  if (rest.size() < start.length ||
      placed_crc32c({}, offset, rest.first(start.length)) != start.crc) {
    return damaged_record();
  }
  offset += sizeof(start) + start.length;
  return decode<Data>(std::string(text_of(rest.first(start.length))));
}

Result<HeaderData> take_header(Bytes file, size_t& offset) {
  offset = kMagic.size() + sizeof(kRecordFormat);
  if (file.size() < offset || !text_of(file).starts_with(kMagic)) {
    return damaged_record();
  }
  if (const auto format = load<uint32_t>(file.subspan(kMagic.size())); format != kRecordFormat) {
    return fail(Errc::unsupported,
                "it has format {} and this release reads format {}.\nUpgrade StokeFS.", format,
                kRecordFormat);
  }
  HeaderData header = TRY(take_page<HeaderData>(file, offset));
  if (header.round > header.number || (header.round != 0 && header.authors.empty())) {
    return damaged_record();
  }
  return header;
}

// Whoever can write to the target can write its record, so that must not lead out of it.
bool stays_inside(std::string_view path) {
  const auto names = split(path, '/');
  return !path.starts_with('/') && !path.ends_with('/') &&
         path.find("//") == std::string_view::npos && path.find('\0') == std::string_view::npos &&
         std::ranges::none_of(names,
                              [](std::string_view name) { return name == "." || name == ".."; });
}

bool is_sound(const Entry& entry) {
  return stays_inside(entry.path) && entry.presence <= Presence::MAX &&
         entry.holes.size() % 2 == 0 && std::ranges::is_sorted(entry.holes) &&
         (entry.holes.empty() || entry.holes.back() <= entry.size) &&
         (!entry.path.empty() || S_ISDIR(entry.mode));
}

bool is_sound(const Record& record) {
  const auto is_sound_step = [&](const StepData& step) {
    return step.entry < record.entries.size() && step.move <= Move::MAX &&
           stays_inside(step.staged) && (step.move != Move::place || !step.staged.empty()) &&
           (step.move == Move::set_attributes || !record.entries[step.entry].path.empty());
  };
  return std::ranges::all_of(record.entries, [](const Entry& each) { return is_sound(each); }) &&
         std::ranges::all_of(record.steps, is_sound_step) &&
         std::ranges::all_of(record.announced, stays_inside);
}

}  // namespace

bool Record::is_foreign(size_t entry, const Found& found) const {
  return entry < expendable.size() && is_object(found.facts.mode) &&
         fingerprint_of(found) != expendable[entry];
}

std::optional<RecordFile> RecordFile::parse(std::string_view name, uint64_t bytes) {
  if (!name.starts_with(kRecordFilePrefix)) {
    return std::nullopt;
  }
  name.remove_prefix(kRecordFilePrefix.size());
  const size_t infix = name.find(kPreviousInfix);
  const bool is_finished = infix != std::string_view::npos;
  const auto number = parse_number<uint64_t>(name.substr(0, infix));
  const auto previous =
      parse_number<uint64_t>(is_finished ? name.substr(infix + kPreviousInfix.size()) : "0");
  if (!number || !previous || *previous >= *number) {
    return std::nullopt;
  }
  return RecordFile{*number, is_finished, *previous, bytes};
}

std::string RecordFile::name() const {
  if (is_finished) {
    return fmt::format("{}{}{}{}", kRecordFilePrefix, number, kPreviousInfix, previous);
  }
  return fmt::format("{}{}", kRecordFilePrefix, number);
}

std::string encode_record(const Record& record) {
  HeaderData header = record.header;
  header.pages = static_cast<uint32_t>(
      divide_up(std::max({record.entries.size(), record.steps.size(), record.announced.size()}),
                kItemsPerPage));
  std::string file = std::string(kMagic).append(text_of(memory_of(kRecordFormat)));
  append_page(file, encode(header));
  for (size_t page = 0; page < header.pages; ++page) {
    append_page(file, encode(PageData{.entries = page_of(record.entries, page),
                                      .steps = page_of(record.steps, page),
                                      .announced = page_of(record.announced, page),
                                      .expendable = page_of(record.expendable, page)}));
  }
  return file;
}

Result<HeaderData> decode_header(Bytes start) {
  size_t offset = 0;
  return take_header(start, offset);
}

Result<Record> decode_record(Bytes bytes) {
  size_t offset = 0;
  Record record{.header = TRY(take_header(bytes, offset))};
  for (size_t number = 0; number < record.header.pages; ++number) {
    PageData page = TRY(take_page<PageData>(bytes, offset));
    std::ranges::move(page.entries, std::back_inserter(record.entries));
    std::ranges::move(page.steps, std::back_inserter(record.steps));
    std::ranges::move(page.announced, std::back_inserter(record.announced));
    std::ranges::move(page.expendable, std::back_inserter(record.expendable));
  }
  if (offset != bytes.size() || !is_sound(record)) {
    return damaged_record();
  }
  return record;
}

}  // namespace stokefs::drain
