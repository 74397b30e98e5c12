// Lists a tree and reads it in one of the patterns below. Prints one JSON object. It makes plain
// POSIX calls and, but for the pattern "planned", knows nothing of the file system under it.
//
//   reader PATTERN TREE [SETTING=NUMBER]...
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <map>
#include <random>
#include <semaphore>
#include <thread>

#include "cli/bench/epoch.h"
#include "core/buffer.h"
#include "core/text.h"
#include "fs/dataset/plan_submit.h"

namespace stokefs {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Job {
  std::map<std::string, uint64_t, std::less<>> settings{
      {"readers", 4}, {"seed", 1},   {"block", kMiB}, {"count", UINT64_MAX}, {"direct", 0},
      {"mmap", 0},    {"advise", 0}, {"batch", 1},    {"compute_us", 1000}};
  Path tree;
  std::vector<std::string> files;
  double utilisation = 0;

  uint64_t operator[](const char* name) const { return settings.at(name); }

  [[nodiscard]] EpochOptions epoch_options() const {
    return {.readers = settings.at("readers"),
            .seed = settings.at("seed"),
            .max_files = settings.at("count"),
            .read_bytes = settings.at("block"),
            .open_flags = settings.at("direct") != 0 ? O_DIRECT : 0};
  }
};

// Read by pread, or with mmap=1 through a mapping, which advise=1 marks MADV_RANDOM.
struct OpenFile {
  static Result<OpenFile> open(const std::string& path, const Job& job) {
    OpenFile file{.fd = TRY(open_file(path, O_RDONLY)), .size = std::filesystem::file_size(path)};
    if (job["mmap"] != 0) {
      void* start = mmap(nullptr, file.size, PROT_READ, MAP_SHARED, file.fd.get(), 0);
      if (start == MAP_FAILED ||
          (job["advise"] != 0 && madvise(start, file.size, MADV_RANDOM) != 0)) {
        return os_error(errno, "cannot map a file");
      }
      file.mapping.reset(static_cast<uint8_t*>(start),
                         [size = file.size](uint8_t* memory) { munmap(memory, size); });
    }
    return file;
  }

  Result<void> read(uint64_t offset, MutableBytes memory, Totals& totals) const {
    memory = memory.first(std::min(memory.size(), size - offset));
    totals.add(mapping ? Bytes(mapping.get() + offset, memory.size())
                       : memory.first(TRY(read_at(fd.get(), memory, offset))),
               offset);
    return {};
  }

  Fd fd;
  uint64_t size = 0;
  std::shared_ptr<uint8_t> mapping;
};

Result<std::vector<OpenFile>> open_all(const Job& job) {
  raise_descriptor_limit();
  std::vector<OpenFile> files;
  files.reserve(job.files.size());
  for (const std::string& path : job.files) {
    files.push_back(TRY(OpenFile::open(path, job)));
  }
  return files;
}

// Every file, or `count` of them, whole and in shuffled order.
Result<Totals> epoch(Job& job) {
  return read_shuffled(job.files, job.epoch_options());
}

// The same, after doing what `stokefs plan` does.
Result<Totals> planned(Job& job) {
  std::string order;
  for (const size_t number : shuffled_order(job.files.size(), job.epoch_options())) {
    order.append(job.files[number]).push_back('\0');
  }
  const Fd list(memfd_create("order", 0));
  TRY(write_at(list.get(), bytes_of(order), 0));
  TRY(submit_plan(job.tree, fmt::format("/proc/self/fd/{}", list.get()), true));
  return epoch(job);
}

// An epoch that feeds an accelerator, which sleeps `compute_us` for each `batch` of files. Its
// utilisation is the time asleep over all the time, after the first step.
Result<Totals> train(Job& job) {
  const auto batch = static_cast<ptrdiff_t>(job["batch"]);
  const uint64_t steps = job.files.size() / batch;
  std::counting_semaphore<> room((2 * batch) + static_cast<ptrdiff_t>(2 * job["readers"]));
  std::counting_semaphore<> loaded(0);
  const std::jthread accelerator([&] {
    Clock::time_point first;
    Seconds computing{};
    for (uint64_t step = 0; step < steps; ++step) {
      for (ptrdiff_t i = 0; i < batch; ++i) {
        loaded.acquire();
      }
      room.release(batch);
      const auto begin = Clock::now();
      std::this_thread::sleep_for(std::chrono::microseconds(job["compute_us"]));
      if (step == 0) {
        first = Clock::now();
      } else {
        computing += Clock::now() - begin;
      }
    }
    job.utilisation = steps > 1 ? computing / (Clock::now() - first) : 0;
  });
  EpochOptions options = job.epoch_options();
  options.before_file = [&] { return room.acquire(), true; };
  options.after_file = [&] { loaded.release(); };
  auto totals = read_shuffled(job.files, options);
  loaded.release(static_cast<ptrdiff_t>(job.files.size()));  // In case a read failed.
  return totals;
}

// Each reader goes through its own part of the first file.
Result<Totals> parts(Job& job) {
  const OpenFile mapped = TRY(OpenFile::open(job.files.front(), job));
  const uint64_t part = round_up(divide_up(mapped.size, job["readers"]), job["block"]);
  return run_readers(job["readers"], [&](size_t number, Totals& totals) -> Result<void> {
    const OpenFile own = mapped.mapping ? OpenFile() : TRY(OpenFile::open(job.files.front(), job));
    const Buffer memory(job["block"]);
    for (uint64_t at = number * part; at < std::min((number + 1) * part, mapped.size);
         at += memory.size()) {
      TRY((mapped.mapping ? mapped : own).read(at, memory.bytes(), totals));
    }
    return {};
  });
}

// `count` blocks from anywhere.
Result<Totals> random(Job& job) {
  const std::vector<OpenFile> files = TRY(open_all(job));
  return run_readers(job["readers"], [&](size_t number, Totals& totals) -> Result<void> {
    std::mt19937_64 dice((job["seed"] << 16U) + number);
    const Buffer memory(job["block"]);
    for (uint64_t i = 0; i < job["count"] / job["readers"]; ++i) {
      const OpenFile& file = files[dice() % files.size()];
      TRY(file.read(dice() % divide_up(file.size, memory.size()) * memory.size(), memory.bytes(),
                    totals));
    }
    return {};
  });
}

// Holds every file open, and each reader takes a block from each of its files in turn.
Result<Totals> interleave(Job& job) {
  const std::vector<OpenFile> files = TRY(open_all(job));
  return run_readers(job["readers"], [&](size_t number, Totals& totals) -> Result<void> {
    const Buffer memory(job["block"]);
    for (uint64_t at = 0; at < files.front().size; at += memory.size()) {
      for (size_t i = number; i < files.size(); i += job["readers"]) {
        TRY(files[i].read(std::min(at, files[i].size), memory.bytes(), totals));
      }
    }
    return {};
  });
}

// The attributes of every file.
Result<Totals> attributes(Job& job) {
  std::atomic<size_t> next = 0;
  return run_readers(job["readers"], [&](size_t, Totals& totals) -> Result<void> {
    for (size_t i = next++; i < job.files.size(); i = next++) {
      struct stat status{};
      if (stat(job.files[i].c_str(), &status) != 0) {
        return os_error(errno, "cannot stat a file");
      }
      ++totals.files;
      totals.sum += status.st_size;
    }
    return {};
  });
}

Result<void> run(const std::vector<std::string_view>& words) {
  const std::map<std::string_view, Result<Totals> (*)(Job&)> patterns{
      {"epoch", epoch},   {"planned", planned},       {"train", train},    {"parts", parts},
      {"random", random}, {"interleave", interleave}, {"stat", attributes}};
  if (words.size() < 2 || !patterns.contains(words[0])) {
    return fail(Errc::invalid, "usage: reader PATTERN TREE [SETTING=NUMBER]...");
  }
  Job job{.tree = words[1]};
  for (const std::string_view word : std::span(words).subspan(2)) {
    const auto setting = job.settings.find(word.substr(0, word.find('=')));
    const auto number = parse_number<uint64_t>(word.substr(word.find('=') + 1));
    if (setting == job.settings.end() || !number) {
      return fail(Errc::invalid, "{} is not a setting", quote(word));
    }
    setting->second = *number;
  }
  const auto start = Clock::now();
  job.files = TRY(list_files(words[1]));
  const Seconds listing = Clock::now() - start;
  if (job.files.empty()) {
    return fail(Errc::invalid, "{} has no files", quote(words[1]));
  }
  const Totals totals = TRY(patterns.at(words[0])(job));
  fmt::print(R"({{"seconds": {}, "listing_seconds": {}, "files": {}, "bytes": {}, "sum": {}, )"
             R"("utilisation": {}}})"
             "\n",
             Seconds(Clock::now() - start).count(), listing.count(), totals.files, totals.bytes,
             totals.sum, job.utilisation);
  return {};
}

}  // namespace
}  // namespace stokefs

int main(int count, char** words) try {
  const auto ran = stokefs::run({words + 1, words + count});
  if (!ran) {
    fmt::print(stderr, "{}\n", ran.error().message);
  }
  return ran ? 0 : 1;
} catch (const std::exception& problem) {
  std::ignore = std::fputs(problem.what(), stderr);
  return 1;
}
