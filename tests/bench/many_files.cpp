// Makes and reads a dataset of very many small files, whose names and bytes follow from their
// numbers.
//
//   many_files tar FILES                    writes it to standard output
//   many_files folders FILES                writes one with a folder and a hard link for each file
//   many_files read FILES TOP COUNT SEED    reads and checks so many at random, on four threads
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "core/file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kTarBlockBytes = 512;
constexpr uint64_t kFolders = 1000;
constexpr size_t kReaders = 4;

std::string path_of(uint64_t number, uint64_t files) {
  return fmt::format("class{:04}/sample{:010}.bin", number * kFolders / files, number);
}

// Of 100 to 227 bytes.
std::string content_of(uint64_t number) {
  return fmt::format("{:>{}}", number, 100 + ((number * 0x9E3779B97F4A7C15ULL) >> 57U));
}

void append_member(std::string& tar, const std::string& path, const std::string& content,
                   const std::string& linked = "") {
  std::string header(kTarBlockBytes, '\0');
  const auto put = [&](size_t offset, std::string_view text) {
    header.replace(offset, text.size(), text);
  };
  put(0, path);
  put(100, "0000644");
  put(124, fmt::format("{:011o}", content.size()));
  put(136, "14000000000");
  put(148, linked.empty() ? "        0" : "        1");
  put(157, linked);
  put(257, "ustar");
  put(263, "00");
  put(148, fmt::format("{:07o}", std::accumulate(header.begin(), header.end(), 0)));
  tar.append(header).append(content).append(-content.size() % kTarBlockBytes, '\0');
}

bool write_tar(uint64_t files, bool has_folders) {
  std::string tar;
  for (uint64_t number = 0; number < files; ++number) {
    const std::string path = path_of(number, files);
    if (has_folders) {
      append_member(tar, path + "/file", content_of(number));
      append_member(tar, path + "/link", "", path + "/file");
    } else {
      append_member(tar, path, content_of(number));
    }
    if (number + 1 == files) {
      tar.append(2 * kTarBlockBytes, '\0');
    }
    if (number + 1 == files || tar.size() >= kMiB) {
      if (std::fwrite(tar.data(), tar.size(), 1, stdout) != 1) {
        return false;
      }
      tar.clear();
    }
  }
  return std::fflush(stdout) == 0;
}

bool read_at_random(uint64_t files, const Path& top, uint64_t count, uint64_t seed) {
  std::atomic<uint64_t> begun = 0;
  std::atomic<bool> is_right = true;
  const auto read_some = [&](size_t reader) {
    std::mt19937_64 dice(seed + reader);
    std::array<char, kTarBlockBytes> bytes{};
    while (begun++ < count) {
      const uint64_t number = dice() % files;
      const Fd file(open((top / path_of(number, files)).c_str(), O_RDONLY | O_CLOEXEC));
      const ssize_t length = read(file.get(), bytes.data(), bytes.size());
      if (length < 0 || std::string_view(bytes.data(), length) != content_of(number)) {
        is_right = false;
      }
    }
  };
  std::vector<std::jthread> readers;
  readers.reserve(kReaders);
  for (size_t reader = 0; reader < kReaders; ++reader) {
    readers.emplace_back(read_some, reader);
  }
  readers.clear();
  return is_right;
}

}  // namespace
}  // namespace stokefs

int main(int count, char** words) {
  const std::vector<std::string_view> given(words + 1, words + count);
  const auto number = [&](size_t place) {
    return stokefs::parse_number<uint64_t>(given.at(place)).value_or(1);
  };
  if (given.size() == 2 && (given[0] == "tar" || given[0] == "folders")) {
    return stokefs::write_tar(number(1), given[0] == "folders") ? 0 : 1;
  }
  if (given.size() == 5 && given[0] == "read") {
    return stokefs::read_at_random(number(1), given[2], number(3), number(4)) ? 0 : 1;
  }
  return 2;
}
