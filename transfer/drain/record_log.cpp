#include "transfer/drain/record_log.h"

#include <algorithm>

#include "core/text.h"

namespace stokefs::drain {
namespace {

constexpr int kTriesToRead = 5;  // A drainer may be replacing the files.
constexpr size_t kLeastFilesToJoin = 4;
constexpr uint64_t kSmallFileBytes = 64 * kKiB;

Error in_file(const RecordFile& file, const Error& error) {
  Error named =
      error.within("cannot read " + quote(fmt::format("{}/{}", kRecordFolderName, file.name())));
  if (error.code != Errc::damaged) {
    return named;
  }
  return named.with_remedy(fmt::format(
      "To take the target's files as they are, remove its folder {}.", kRecordFolderName));
}

// A finished file stands for the commit of its number, and one that reaches further back for those
// that it has joined.
std::optional<RecordFile> newest_of(std::span<const RecordFile> files,
                                    uint64_t up_to = UINT64_MAX) {
  std::optional<RecordFile> newest;
  const auto rank = [](const RecordFile& file) {
    return std::tuple(file.number, file.is_finished, ~file.previous);
  };
  for (const RecordFile& file : files) {
    if (file.number <= up_to && (!newest || rank(file) > rank(*newest))) {
      newest = file;
    }
  }
  return newest;
}

// Newest first.
Result<std::vector<RecordFile>> chain_of(std::span<const RecordFile> files, uint64_t round,
                                         uint64_t after) {
  std::vector<RecordFile> chain;
  for (; round > after; round = chain.back().previous) {
    const auto file = newest_of(files, round);
    if (!file || file->number != round || !file->is_finished) {
      return in_file({.number = round}, fail(Errc::damaged, "it is missing"));
    }
    chain.push_back(*file);
  }
  return chain;
}

template <class T>
Result<T> with_tries(const std::function<Result<T>()>& read) {
  for (int tries = 1;; ++tries) {
    Result<T> outcome = read();
    if (outcome || tries == kTriesToRead ||
        (outcome.error().code != Errc::not_found && outcome.error().code != Errc::conflict)) {
      return outcome;
    }
  }
}

}  // namespace

Result<Record> RecordLog::read(const RecordFile& file) {
  std::vector<uint8_t> bytes(file.bytes);
  const Result<void> got = target_.read_record(file, bytes);
  Result<Record> record = got ? decode_record(bytes) : got.error();
  if (!record) {
    return in_file(file, record.error());
  }
  return record;
}

Result<HeaderData> RecordLog::read_header(const RecordFile& file) {
  std::vector<uint8_t> start(std::min(file.bytes, kRecordStartBytes));
  const Result<void> got = target_.read_record(file, start);
  Result<HeaderData> header = got ? decode_header(start) : got.error();
  if (!header) {
    return in_file(file, header.error());
  }
  return header;
}

Result<HeaderData> RecordLog::peek() {
  return with_tries<HeaderData>([this]() -> Result<HeaderData> {
    const auto newest = newest_of(TRY(target_.list_record()));
    return newest ? read_header(*newest) : HeaderData();
  });
}

Result<Head> RecordLog::recover() {
  return with_tries<Head>([this] { return try_to_recover(); });
}

Result<Head> RecordLog::try_to_recover() {
  const auto newest = newest_of(TRY(target_.list_record()));
  if (!newest) {
    return Head();
  }
  if (newest->is_finished) {
    return Head{.header = TRY(read_header(*newest))};
  }
  Record record = TRY(read(*newest));
  if (record.header.round == record.header.number) {
    TRY(finish(record));
  }
  return Head{record.header, {record.announced.begin(), record.announced.end()}};
}

Result<bool> RecordLog::lacks_files(const HeaderData& head) {
  return !chain_of(TRY(target_.list_record()), head.round, 0);
}

Result<Entries> RecordLog::read_entries(std::span<const RecordFile> chain) {
  Entries entries;
  for (const RecordFile& file : chain) {
    Record record = TRY(read(file));
    for (Entry& entry : record.entries) {
      std::string path = entry.path;
      entries.try_emplace(std::move(path), std::move(entry));
    }
  }
  return entries;
}

Result<Entries> RecordLog::read_entries(const HeaderData& head, uint64_t after) {
  const std::vector<RecordFile> files = TRY(target_.list_record());
  if (const auto newest = newest_of(files); newest && newest->number != head.number) {
    return fail(Errc::conflict, "another volume is draining to it");
  }
  return read_entries(TRY(chain_of(files, head.round, after)));
}

Result<void> RecordLog::write_finished(const Record& record) {
  const RecordFile file{
      .number = record.header.number, .is_finished = true, .previous = record.header.previous};
  return target_.write_finished_record(file, bytes_of(encode_record(record)));
}

Result<void> RecordLog::finish(Record& record) {
  TRY(target_.finish(record));
  record.steps = {};
  record.announced = {};
  record.expendable = {};
  TRY(write_finished(record));
  const RecordFile committed{.number = record.header.number};
  return target_.clear_away({&committed, 1}, committed.number);
}

Result<void> RecordLog::commit(Record& record) {
  const uint64_t number = record.header.number;
  TRY(target_.commit(number, bytes_of(encode_record(record))));
  // The number is also taken if its commit has long been finished and cleared away.
  const auto newest = newest_of(TRY(target_.list_record()));
  if (!newest || newest->number != number || newest->is_finished) {
    return fail(Errc::conflict, "another drainer has been at work there");
  }
  return record.header.round == number ? finish(record) : Result<void>();
}

Result<void> RecordLog::compact(const HeaderData& head) {
  std::vector<RecordFile> files = TRY(target_.list_record());
  std::vector<RecordFile> chain = TRY(chain_of(files, head.round, 0));
  size_t count = 0;
  for (uint64_t bytes = 0;
       count < chain.size() &&
       (count == 0 || chain[count].bytes <= std::max(2 * bytes, kSmallFileBytes));
       ++count) {
    bytes += chain[count].bytes;
  }
  if (count >= kLeastFilesToJoin) {
    Record record{.header = head};
    record.header.previous = chain[count - 1].previous;
    Entries entries = TRY(read_entries(std::span(chain).first(count)));
    while (!entries.empty()) {
      auto first = entries.extract(entries.begin());
      if (first.mapped().presence != Presence::erased || record.header.previous != 0) {
        record.entries.push_back(std::move(first.mapped()));
      }
    }
    TRY(write_finished(record));
    chain.erase(chain.begin(), chain.begin() + static_cast<ptrdiff_t>(count));
  }
  std::erase_if(files, [&](const RecordFile& file) {
    return file.number > head.round || std::ranges::any_of(chain, [&](const RecordFile& link) {
             return link.name() == file.name();
           });
  });
  return files.empty() ? Result<void>() : target_.clear_away(files, head.round);
}

}  // namespace stokefs::drain
