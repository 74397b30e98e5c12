// One epoch through the C interface, from one thread, in blocking batches. Prints one JSON object.
//
//   batches NAME full|pack
#include <stokefs.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <numeric>
#include <random>
#include <span>
#include <vector>

namespace {

constexpr size_t kBatch = 256;

void check(bool is_well) {
  if (!is_well) {
    throw std::runtime_error(stokefs_error());
  }
}

// As Totals::add, for a whole file of whole words.
uint64_t sum_of(const stokefs_read& read) {
  uint64_t total = 0;
  for (const uint64_t word :
       std::span(static_cast<const uint64_t*>(read.buffer), read.length / 8)) {
    total += word;
  }
  return total * ((2 * read.index) + 1);
}

void run(const char* name, std::string_view way) {
  const auto start = std::chrono::steady_clock::now();
  stokefs_cluster* cluster = nullptr;
  stokefs_dataset* dataset = nullptr;
  check(stokefs_connect(nullptr, nullptr, &cluster) == 0 &&
        stokefs_open(cluster, name, &dataset) == 0);
  std::vector<uint64_t> order(stokefs_count(dataset));
  std::random_device seeds;
  if (way == "pack") {
    const stokefs_shuffle shuffle{.size = sizeof(shuffle), .seed = seeds()};
    check(stokefs_pack_shuffle(dataset, &shuffle, nullptr, order.size(), order.data()) == 0);
  } else {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937_64(seeds()));
  }
  std::vector<uint64_t> sizes(kBatch);
  std::vector<stokefs_read> reads(kBatch);
  std::vector<uint64_t> memory;
  uint64_t sum = 0;
  for (size_t first = 0; first < order.size(); first += kBatch) {
    const size_t count = std::min(kBatch, order.size() - first);
    check(stokefs_sizes(dataset, &order[first], count, sizes.data()) == 0);
    const uint64_t words = (std::ranges::max(sizes) + 7) / 8;
    memory.resize(kBatch * words);
    for (size_t i = 0; i < count; ++i) {
      reads[i] = {.index = order[first + i], .length = sizes[i], .buffer = &memory[i * words]};
    }
    check(stokefs_read_batch(dataset, reads.data(), count) == 0);
    for (const stokefs_read& read : std::span(reads).first(count)) {
      sum += sum_of(read);
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << R"({"seconds": )" << time.count() << R"(, "sum": )" << sum << R"(, "fetched": )"
            << stokefs_bytes_fetched(dataset) << "}\n";
  stokefs_close(dataset);
  stokefs_disconnect(cluster);
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) {
    throw std::runtime_error("usage: batches NAME full|pack");
  }
  run(words[1], words[2]);
  return 0;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
