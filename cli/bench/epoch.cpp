#include "cli/bench/epoch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "core/buffer.h"
#include "core/text.h"

namespace stokefs {
namespace {

Result<void> read_file(const std::string& path, uint64_t number, int flags, MutableBytes memory,
                       Totals& totals) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  struct stat status{};
  if (!fd || fstat(fd.get(), &status) != 0) {
    const int cause = errno;
    return os_error(cause, "cannot open " + quote(path));
  }
  for (off_t done = 0; done < status.st_size;) {
    const ssize_t count = read(fd.get(), memory.data(), memory.size());
    if (count <= 0) {
      const int cause = count < 0 ? errno : ENODATA;
      return os_error(cause, "cannot read " + quote(path));
    }
    totals.add(memory.first(count), number);
    done += count;
  }
  ++totals.files;
  return {};
}

}  // namespace

void Totals::add(Bytes piece, uint64_t place) {
  constexpr size_t kWordBytes = sizeof(uint64_t);
  bytes += piece.size();
  uint64_t total = 0;
  for (size_t at = 0; at + kWordBytes <= piece.size(); at += kWordBytes) {
    uint64_t word = 0;
    std::memcpy(&word, piece.data() + at, kWordBytes);
    total += word;
  }
  for (const uint8_t byte : piece.last(piece.size() % kWordBytes)) {
    total += byte;
  }
  sum += total * ((2 * place) + 1);
}

void Totals::add(const Totals& other) {
  files += other.files;
  bytes += other.bytes;
  sum += other.sum;
}

Result<std::vector<std::string>> list_files(const Path& tree,
                                            const std::function<bool()>& goes_on) {
  std::vector<std::string> files;
  std::error_code problem;
  std::filesystem::recursive_directory_iterator entry(tree, problem);
  for (; !problem && entry != decltype(entry)() && goes_on(); entry.increment(problem)) {
    if (!entry->is_symlink(problem) && entry->is_regular_file(problem)) {
      files.push_back(entry->path());
    }
  }
  if (problem) {
    return os_error(problem.value(), "cannot list all of " + quote(tree.native()));
  }
  std::ranges::sort(files);
  return files;
}

std::vector<size_t> shuffled_order(size_t files, const EpochOptions& options) {
  std::vector<size_t> order(files);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(options.seed));
  order.resize(std::min(order.size(), options.max_files));
  return order;
}

Result<Totals> read_shuffled(const std::vector<std::string>& files, const EpochOptions& options) {
  const std::vector<size_t> order = shuffled_order(files.size(), options);
  std::atomic<size_t> next = 0;
  return run_readers(options.readers, [&](size_t, Totals& totals) -> Result<void> {
    const Buffer memory(options.read_bytes);
    for (size_t i = next++; i < order.size() && options.before_file(); i = next++) {
      if (auto read =
              read_file(files[order[i]], order[i], options.open_flags, memory.bytes(), totals);
          !read) {
        next = order.size();
        return read;
      }
      options.after_file();
    }
    return {};
  });
}

Result<Totals> run_readers(size_t readers,
                           const std::function<Result<void>(size_t, Totals&)>& work) {
  std::vector<Result<Totals>> outcomes(readers, Totals());
  std::vector<std::jthread> threads;
  threads.reserve(readers);
  for (size_t number = 0; number < readers; ++number) {
    threads.emplace_back([&, number] {
      Totals totals;
      const Result<void> worked = work(number, totals);
      outcomes[number] = worked ? Result<Totals>(totals) : worked.error();
    });
  }
  threads.clear();
  Totals total;
  for (const Result<Totals>& outcome : outcomes) {
    total.add(TRY(outcome));
  }
  return total;
}

}  // namespace stokefs
