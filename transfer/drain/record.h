// One file of the record at a target, and its bytes.
#pragma once

#include "transfer/drain/entry.h"
#include "transfer/drain/record_generated.h"

namespace stokefs::drain {

constexpr std::string_view kRecordFilePrefix = "round-";

// Its header lies within so many bytes.
constexpr size_t kRecordStartBytes = 32 * kKiB;

struct Record {
  // Whether someone has put or changed that file at an entry's path since the round was reviewed.
  [[nodiscard]] bool is_foreign(size_t entry, const Found& found) const;

  HeaderData header;
  std::vector<Entry> entries;
  std::vector<StepData> steps;  // In order.
  std::vector<std::string> announced;
  std::vector<uint64_t> expendable;
};

// A commit makes a file that has steps. Once those are done, a finished file takes its place.
struct RecordFile {
  static std::optional<RecordFile> parse(std::string_view name, uint64_t bytes);
  [[nodiscard]] std::string name() const;

  uint64_t number = 0;
  bool is_finished = false;
  uint64_t previous = 0;  // A finished one's.
  uint64_t bytes = 0;
};

std::string encode_record(const Record& record);
Result<HeaderData> decode_header(Bytes start);
Result<Record> decode_record(Bytes bytes);

}  // namespace stokefs::drain
