// The ioctl with which the intercepting library asks a mount where an open file's bytes are. The
// answer holds no secret: a store gives nothing to a reader who has no key of their own.
#pragma once

#include <sys/ioctl.h>

#include <array>

#include "core/id.h"
#include "transport/common/key.h"

namespace stokefs::intercept {

struct Question {
  uint64_t offset = 0;
  uint64_t length = 0;
  Id cluster;  // As cluster_name gives it.
  uint32_t process = 0;
  uint32_t is_first = 0;  // The asker has not been reading this file lately.
};

// Of a blob, and at most one request's worth.
struct Extent {
  Id blob;
  Id store;
  uint32_t offset = 0;
  uint32_t length = 0;
  std::array<char, 120> address{};  // The store's, with a zero at its end.
};

// Its extents follow each other from the offset on. Those beyond `length` are worth fetching ahead.
struct Answer {
  uint64_t length = 0;  // If 0, the kernel is to read: this file, and for a while these inodes.
  uint64_t first_inode = 0;
  uint64_t last_inode = 0;
  uint64_t count = 0;
  std::array<Extent, 16> extents{};
};

// The question takes the place of the answer's first bytes.
constexpr unsigned kLocateIoctl = _IOWR('K', 4, Answer);
constexpr int kAnswered = 0x53544B;  // What it returns, and no other file system would.

// Tells clusters and grants apart, and gives nothing of the key away.
inline Id cluster_name(const Key& key) {
  return load<Id>(key.derive({bytes_of("intercept")}).bytes);
}

}  // namespace stokefs::intercept
