// How much memory this process may count on, under cgroups of either version.
#pragma once

#include <cstdint>

#include "core/file.h"

namespace stokefs {

// Of the page cache: 64 KiB on some Arm machines. kPageBytes is only our own unit of alignment.
uint64_t kernel_page_bytes();

// `root` stands in for "/" in tests.

// The machine's memory, or the tightest limit of its cgroups.
uint64_t memory_limit(const Path& root = "/");

// What the page cache can grow to without pushing out anything but other cached pages.
uint64_t page_cache_room(const Path& root = "/");

}  // namespace stokefs
