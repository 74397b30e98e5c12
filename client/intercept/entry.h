// What the preloaded library calls in the one that does the work, which it loads at its first need.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

struct StokefsLargeFile {
  int fd;
  uint64_t device;
  uint64_t inode;
};

extern "C" {

// Whether the mount has lately said that the kernel is to read this file.
__attribute__((visibility("default"))) bool stokefs_is_refused(const StokefsLargeFile* file);

// Gives how many of the bytes it has read and checked. The rest are the kernel's to read.
__attribute__((visibility("default"))) size_t stokefs_read_from_stores(const StokefsLargeFile* file,
                                                                       void* into, size_t length,
                                                                       off_t offset);
}
