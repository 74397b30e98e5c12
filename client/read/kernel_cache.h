// What the kernel has cached of a mount.
#pragma once

#include <string>

#include "core/bytes.h"

namespace stokefs {

class KernelCache {
 public:
  virtual ~KernelCache() = default;

  // Whether a file that bypasses it can still be mapped, as it can from Linux 6.6 on.
  [[nodiscard]] virtual bool maps_direct_files() const { return false; }

  // Asks whether it has the file's first page. The answer comes among the requests, unless this
  // gives false, as it does if the kernel does not know the inode. It never waits.
  virtual bool ask_if_cached(uint64_t inode) = 0;

  // These can wait for a request to be answered, so none is called on the loop's thread.

  // False if the kernel does not know the inode.
  virtual bool store(uint64_t inode, Bytes content) = 0;
  virtual void forget_top_entry(const std::string& name) = 0;
  virtual void forget_root_listing() = 0;
};

}  // namespace stokefs
