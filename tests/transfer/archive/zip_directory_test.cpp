#include "transfer/archive/zip_directory.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a streamed zip whose offsets wrap round at 4 GiB keeps its members' order") {
  const auto with = [](std::string record, size_t offset, auto number) {
    return record.replace(offset, sizeof(number), text_of(memory_of(number)));
  };
  std::string directory;
  for (const auto& [name, offset] :
       {std::pair{'a', uint64_t{0}}, {'b', 3 * kGiB}, {'c', (4 * kGiB) + 100}}) {
    const std::string record = with("PK\1\2" + std::string(42, '\0') + name, 28, uint16_t{1});
    directory += with(record, 42, static_cast<uint32_t>(offset));
  }
  std::string end = with("PK\5\6" + std::string(18, '\0'), 10, uint16_t{3});
  end = with(with(end, 12, static_cast<uint32_t>(directory.size())), 16, uint32_t{kMiB});

  ZipTail tail;
  const std::string block = "PK\3\4" + std::string(kMiB - 4, '\0');
  for (int count = 0; count <= 4096; ++count) {
    tail.add(bytes_of(block));
  }
  tail.add(bytes_of(directory + end));
  std::string names;
  for (const ZipRecord& record : must(tail.read_directory())) {
    names += record.name;
  }
  CHECK(names == "abc");
}

}  // namespace stokefs
