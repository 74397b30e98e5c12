// Whatever an archive holds, reading it ends, and no member gives other than its size in bytes.
#include <sys/stat.h>

#include "tests/fuzz/fuzz.h"
#include "transfer/archive/archive_reader.h"

namespace stokefs {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kMaxMemberBytes = 64 * kKiB;

// Of one member, "a", that holds "x".
constexpr std::string_view kZip =
    "PK\3\4\x14\0\0\0\0\0\0\0\x21\0\x83\x16\xDC\x8C\1\0\0\0\1\0\0\0\1\0\0\0ax"
    "PK\1\2\x14\3\x14\0\0\0\0\0\0\0\x21\0\x83\x16\xDC\x8C\1\0\0\0\1\0\0\0\1\0\0\0\0\0\0\0\0\0"
    "\0\0\x80\1\0\0\0\0a"
    "PK\5\6\0\0\0\0\1\0\1\0\x2F\0\0\0\x20\0\0\0\0\0"sv;

Result<uint64_t> read_all(Bytes archive) {
  FileStream file(
      [archive](uint64_t offset, MutableBytes into) {
        copy_bytes(archive.subspan(offset, into.size()), into);
        return Result<void>();
      },
      archive.size(), 0);
  const auto reader = TRY(ArchiveReader::open(file, &file, ""));
  static std::vector<uint8_t> memory(kMaxMemberBytes);
  uint64_t bytes = 0;
  while (const auto member = TRY(reader->next())) {
    if (S_ISREG(member->mode) && !member->is_hard_link) {
      const size_t count = TRY(reader->read_into(memory));
      STOKEFS_CHECK(count == std::min(member->size.value_or(count), kMaxMemberBytes));
      bytes += count;
    }
  }
  return bytes;
}

}  // namespace

void fuzz(Bytes input) {
  std::ignore = read_all(input);
  std::vector<uint8_t> zip(kZip.begin(), kZip.end());
  STOKEFS_CHECK(*read_all(zip) == 1);
  mutate(zip, few(input));
  std::ignore = read_all(zip);
}

}  // namespace stokefs
