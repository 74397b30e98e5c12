#include "tests/support/support.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "store/protocol/blob.h"

namespace stokefs {

std::string pattern(size_t size, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::string bytes;
  while (bytes.size() < size) {
    bytes += text_of(memory_of(generator()));
  }
  bytes.resize(size);
  return bytes;
}

Buffer sealed_copy(const Id& blob, std::string_view content) {
  Buffer sealed(sealed_size(content.size()));
  copy_bytes(bytes_of(content), sealed.bytes());
  seal_blocks(blob, sealed.bytes(), content.size());
  return sealed;
}

void run_until(EventLoop& loop, const std::function<bool()>& condition) {
  const Deadline deadline = Clock::now() + 20s;
  while (!condition()) {
    if (Clock::now() > deadline) {
      FAIL("the condition did not come true");
    }
    loop.run_for(2ms);
  }
}

void seed_properties() {
  setenv("RC_PARAMS", "seed=20260101", 0);
}

TempDir::TempDir() : path_("/var/tmp/stokefs-test-" + Id::random().hex()) {
  must(make_private_directory(path_));
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TempDir::write(const Path& name, std::string_view content) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << content;
}

}  // namespace stokefs
