// Uses the C interface as a program would, and compares a dataset with the folder that it was
// staged from. tests/system/test_library.py runs it, so that the sanitizers see the library too.
//
//   api_client SCENARIO NAME FOLDER
#include <stokefs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>
#include <utility>

#define EXPECT(condition) expect(condition, #condition)

namespace {

void expect(bool holds, const char* condition) {
  if (!holds) {
    std::cerr << condition << " does not hold; the last error is: " << stokefs_error() << '\n';
    _exit(1);
  }
}

struct Subject {
  stokefs_dataset* dataset = nullptr;
  std::vector<std::string> paths;
  std::vector<std::string> contents;

  void load(const std::filesystem::path& folder) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_symlink() && entry.is_regular_file()) {
        paths.push_back(entry.path().lexically_relative(folder));
      }
    }
    std::ranges::sort(paths);
    for (const std::string& path : paths) {
      std::ostringstream content;
      content << std::ifstream(folder / path).rdbuf();
      contents.push_back(content.str());
    }
  }
};

// Whole samples and ranges, some of which reach past the end.
struct RandomBatch {
  RandomBatch(const Subject& subject, size_t count, uint64_t seed) : buffers(count) {
    std::mt19937_64 dice(seed);
    for (std::string& buffer : buffers) {
      const uint64_t index = dice() % subject.paths.size();
      const size_t size = subject.contents[index].size();
      const bool is_whole = dice() % 2 == 0;
      buffer.assign(is_whole ? size : dice() % (size + 9), '?');
      reads.push_back(
          {index, is_whole ? 0 : dice() % (size + 9), buffer.size(), buffer.data(), -1});
    }
  }

  void check(const Subject& subject) const {
    for (size_t i = 0; i < reads.size(); ++i) {
      const std::string& content = subject.contents[reads[i].index];
      std::string wanted =
          content.substr(std::min<size_t>(reads[i].offset, content.size()), reads[i].length);
      EXPECT(reads[i].result == static_cast<int64_t>(wanted.size()));
      wanted.resize(buffers[i].size(), '?');
      EXPECT(buffers[i] == wanted);
    }
  }

  std::vector<std::string> buffers;
  std::vector<stokefs_read> reads;
};

void read_at_random(const Subject& subject, uint64_t seed, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    RandomBatch batch(subject, 100, (seed * 1000) + round);
    EXPECT(stokefs_read_batch(subject.dataset, batch.reads.data(), batch.reads.size()) == 0);
    batch.check(subject);
  }
}

void names(const Subject& subject) {
  stokefs_dataset* dataset = subject.dataset;
  EXPECT(stokefs_count(dataset) == subject.paths.size());
  std::string path(5000, '?');
  for (int64_t index = 0; const std::string& wanted : subject.paths) {
    EXPECT(stokefs_path(dataset, index, path.data(), path.size()) == std::ssize(wanted));
    EXPECT(path.c_str() == wanted);
    EXPECT(stokefs_find(dataset, wanted.c_str()) == index);
    EXPECT(stokefs_size(dataset, index) == std::ssize(subject.contents[index]));
    ++index;
  }
  EXPECT(stokefs_path(dataset, 0, path.data(), 2) == std::ssize(subject.paths[0]));
  EXPECT(path.c_str() == subject.paths[0].substr(0, 1));
  EXPECT(stokefs_find(dataset, "") == -EISDIR);
  EXPECT(stokefs_find(dataset, "no/such/file") == -ENOENT);
  EXPECT(stokefs_size(dataset, subject.paths.size()) == -ERANGE);
  EXPECT(stokefs_size(nullptr, 0) == -EINVAL);

  const stokefs_listing* listing = nullptr;
  EXPECT(stokefs_list(dataset, "", &listing) == 0);
  const char* name = listing->names;
  for (size_t i = 0; i < listing->count; ++i, name += std::string_view(name).size() + 1) {
    const int64_t found = stokefs_find(dataset, name);
    EXPECT(listing->indices[i] == (found >= 0         ? found
                                   : found == -EISDIR ? STOKEFS_FOLDER
                                   : found == -EACCES ? STOKEFS_OUTSIDE_LINK
                                                      : STOKEFS_BROKEN_LINK));
  }
  EXPECT(name == listing->names + listing->names_bytes);
  stokefs_free_listing(listing);

  std::vector<uint64_t> order(subject.paths.size());
  const stokefs_shuffle shuffle{.size = sizeof(shuffle), .window = 2};
  EXPECT(stokefs_pack_shuffle(dataset, &shuffle, nullptr, order.size(), order.data()) == 0);
  EXPECT(!std::ranges::is_sorted(order));
  std::ranges::sort(order);
  EXPECT(std::ranges::adjacent_find(order) == order.end() && order.back() == order.size() - 1);
}

void batches(const Subject& subject) {
  EXPECT(stokefs_read_batch(subject.dataset, nullptr, 0) == 0);
  RandomBatch mixed(subject, 3, 1);
  mixed.reads[1].index = UINT64_MAX;
  EXPECT(stokefs_read_batch(subject.dataset, mixed.reads.data(), 3) == 1);
  EXPECT(mixed.reads[0].result >= 0 && mixed.reads[1].result == -ERANGE &&
         mixed.reads[2].result >= 0);

  for (uint64_t round = 0; round < 20; ++round) {
    RandomBatch kept(subject, 100, round);
    stokefs_batch* first = nullptr;
    stokefs_batch* second = nullptr;
    {
      RandomBatch dropped(subject, 100, round + 100);
      EXPECT(stokefs_submit(subject.dataset, dropped.reads.data(), 100, &first) == 0);
      EXPECT(stokefs_submit(subject.dataset, kept.reads.data(), 100, &second) == 0);
      const int early = stokefs_wait(first, 0);
      EXPECT(early == 0 || early == -EAGAIN);
      stokefs_free_batch(first);
    }
    EXPECT(stokefs_wait(second, -1) == 0 && stokefs_wait(second, 0) == 0);
    stokefs_free_batch(second);
    kept.check(subject);
  }
}

// One registered region, of which each read has a part between two bytes that must stay.
struct RegisteredBatch : RandomBatch {
  RegisteredBatch(const Subject& subject, std::string& region, uint64_t seed)
      : RandomBatch(subject, 40, seed) {
    size_t used = 1;
    for (stokefs_read& read : reads) {
      read.buffer = &region.at(std::exchange(used, used + read.length + 1));
    }
    EXPECT(used <= region.size());
    std::fill_n(region.begin(), used, '?');
  }

  void check(const Subject& subject) {
    for (size_t i = 0; i < reads.size(); ++i) {
      const std::string_view part(static_cast<char*>(reads[i].buffer), reads[i].length + 1);
      EXPECT(part.back() == '?');
      buffers[i] = part.substr(0, reads[i].length);
    }
    RandomBatch::check(subject);
  }
};

// Prints how many bytes have landed after each round, and waits for a line before the next.
void registered(const Subject& subject) {
  stokefs_dataset* dataset = subject.dataset;
  std::string region(size_t{16} << 20U, '?');
  EXPECT(stokefs_register(dataset, region.data(), 0) == -EINVAL);
  EXPECT(stokefs_register(dataset, region.data(), region.size()) == 0);
  EXPECT(stokefs_register(dataset, &region[5], 5) == -EINVAL);
  uint64_t seed = 0;
  for (std::string line; seed == 0 || std::getline(std::cin, line);) {
    for (int i = 0; i < 5; ++i) {
      RegisteredBatch batch(subject, region, ++seed);
      EXPECT(stokefs_read_batch(dataset, batch.reads.data(), batch.reads.size()) == 0);
      batch.check(subject);
    }
    std::cout << stokefs_bytes_landed(dataset) << ' ' << stokefs_bytes_fetched(dataset) << '\n'
              << std::flush;
  }
  for (const bool cancels : {true, false}) {
    RegisteredBatch batch(subject, region, ++seed);
    stokefs_batch* open = nullptr;
    EXPECT(stokefs_submit(dataset, batch.reads.data(), batch.reads.size(), &open) == 0);
    if (!cancels) {
      EXPECT(stokefs_unregister(dataset, region.data()) == 0 && stokefs_wait(open, -1) == 0);
      batch.check(subject);
    }
    stokefs_free_batch(open);
    std::ranges::fill(region, '!');
    read_at_random(subject, seed, 1);
    EXPECT(region.find_first_not_of('!') == std::string::npos);
  }
  EXPECT(stokefs_unregister(dataset, region.data()) == -EINVAL);
}

void threads(const Subject& subject) {
  std::vector<std::jthread> readers(4);
  for (uint64_t seed = 0; seed < readers.size(); ++seed) {
    readers[seed] = std::jthread([&subject, seed] { read_at_random(subject, seed, 15); });
  }
}

void fork_and_read(const Subject& subject, int generations) {
  const pid_t child = fork();
  if (child == 0) {
    read_at_random(subject, generations, 2);
    if (generations > 1) {
      fork_and_read(subject, generations - 1);
    }
    stokefs_close(subject.dataset);
    _exit(0);
  }
  int status = 1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

// While the parent is in the midst of reading.
void forks(const Subject& subject) {
  for (int round = 0; round < 10; ++round) {
    RandomBatch batch(subject, 300, round);
    stokefs_batch* open = nullptr;
    EXPECT(stokefs_submit(subject.dataset, batch.reads.data(), batch.reads.size(), &open) == 0);
    fork_and_read(subject, 1 + (round % 2));
    EXPECT(stokefs_wait(open, -1) == 0);
    stokefs_free_batch(open);
    batch.check(subject);
  }
}

}  // namespace

int main(int count, char** words) try {
  const std::map<std::string, void (*)(const Subject&)> scenarios{{"names", names},
                                                                  {"batches", batches},
                                                                  {"threads", threads},
                                                                  {"forks", forks},
                                                                  {"registered", registered}};
  EXPECT(count == 4);
  Subject subject;
  subject.load(words[3]);
  stokefs_cluster* cluster = nullptr;
  const stokefs_options no_cache{.size = sizeof(no_cache), .flags = STOKEFS_NO_CACHE};
  EXPECT(stokefs_connect(nullptr, std::string_view(words[1]) == "registered" ? &no_cache : nullptr,
                         &cluster) == 0);
  EXPECT(stokefs_open(cluster, "no-such-dataset", &subject.dataset) == -ENOENT);
  EXPECT(stokefs_open(cluster, words[2], &subject.dataset) == 0);
  stokefs_disconnect(cluster);
  scenarios.at(words[1])(subject);
  stokefs_close(subject.dataset);
  return 0;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
