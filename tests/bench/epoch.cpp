// One epoch, as a data loader does it: lists a tree, then opens, fstats, reads and closes every
// file in shuffled order. Prints one JSON object. It knows nothing of StokeFS.
//
//   epoch TREE READERS SEED
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

[[noreturn]] void die(const std::string& path) {
  std::perror(path.c_str());
  std::_Exit(1);
}

std::vector<std::string> list_tree(const std::string& root) {
  std::vector<std::string> files;
  for (std::vector<std::string> folders{root}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    DIR* stream = opendir(folder.c_str());
    if (stream == nullptr) {
      die(folder);
    }
    while (const dirent* entry = readdir(stream)) {
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") {
        (entry->d_type == DT_DIR ? folders : files).push_back(folder + "/" + entry->d_name);
      }
    }
    closedir(stream);
  }
  return files;
}

struct Totals {
  uint64_t bytes = 0;
  uint64_t sum = 0;  // Of every 64-bit word, weighted by its file's number.
};

void read_file(const std::string& path, uint64_t number, std::span<uint64_t> memory,
               Totals& totals) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  if (fd < 0 || fstat(fd, &status) != 0) {
    die(path);
  }
  for (off_t left = status.st_size; left > 0;) {
    const ssize_t count = read(fd, memory.data(), memory.size_bytes());
    if (count <= 0) {
      die(path);
    }
    for (const uint64_t word : memory.first(count / sizeof(uint64_t))) {
      totals.sum += word * ((2 * number) + 1);
    }
    totals.bytes += count;
    left -= count;
  }
  close(fd);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

int main(int count, char** words) {
  if (count != 4) {
    std::cerr << "usage: epoch TREE READERS SEED\n";
    return 2;
  }
  const auto start = Clock::now();
  std::vector<std::string> files = list_tree(words[1]);
  const double listing_seconds = seconds_since(start);

  // Sorted first, as loaders do, so that every file system is read in the same order.
  std::ranges::sort(files);
  std::vector<size_t> order(files.size());
  std::ranges::generate(order, [next = size_t{0}]() mutable { return next++; });
  std::ranges::shuffle(order, std::mt19937_64(std::strtoull(words[3], nullptr, 10)));

  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> bytes = 0;
  std::atomic<uint64_t> sum = 0;
  std::vector<std::jthread> readers(std::strtoull(words[2], nullptr, 10));
  for (std::jthread& reader : readers) {
    reader = std::jthread([&] {
      std::vector<uint64_t> memory(size_t{128} * 1024);
      Totals totals;
      for (size_t i = next++; i < order.size(); i = next++) {
        read_file(files[order[i]], order[i], memory, totals);
      }
      bytes += totals.bytes;
      sum += totals.sum;
    });
  }
  readers.clear();
  std::cout << R"({"seconds": )" << seconds_since(start) << R"(, "listing_seconds": )"
            << listing_seconds << R"(, "files": )" << files.size() << R"(, "bytes": )" << bytes
            << R"(, "sum": )" << sum << "}\n";
}
