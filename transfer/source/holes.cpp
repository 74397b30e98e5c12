#include "transfer/source/holes.h"

#include <unistd.h>

#include <algorithm>

#include "core/bytes.h"

namespace stokefs {

// There is a bit for each chunk, up to the last hole.
void add_hole(std::string& holes, uint64_t chunk) {
  holes.resize((chunk / 8) + 1);
  holes.back() = static_cast<char>(static_cast<uint8_t>(holes.back()) | (1U << (chunk % 8)));
}

bool is_hole(std::string_view holes, uint64_t chunk) {
  return chunk / 8 < holes.size() &&
         (static_cast<uint8_t>(holes[chunk / 8]) & (1U << (chunk % 8))) != 0;
}

std::string find_holes(int fd, uint64_t size, uint64_t chunk_bytes) {
  std::string holes;
  const uint64_t chunks = divide_up(size, chunk_bytes);
  for (uint64_t chunk = 0; chunk < chunks; ++chunk) {
    const off_t data = lseek(fd, static_cast<off_t>(chunk * chunk_bytes), SEEK_DATA);
    if (data < 0 && errno != ENXIO) {
      return "";
    }
    const uint64_t next_with_data = data < 0 ? chunks : std::min(data / chunk_bytes, chunks);
    for (; chunk < next_with_data; ++chunk) {
      add_hole(holes, chunk);
    }
  }
  return holes;
}

}  // namespace stokefs
