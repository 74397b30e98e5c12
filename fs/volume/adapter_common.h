// What the two halves of the adapter share. Only they include it.
#pragma once

#include <fuse_lowlevel.h>

#include "fs/volume/adapter.h"
#include "fs/volume/attributes.h"

namespace stokefs::scratch {

struct Adapter::Common {
  static Adapter& of(fuse_req_t request) { return static_cast<Adapter&>(of_request(request)); }

  static fuse_entry_param entry_of(const InodeData& inode) {
    return {.ino = inode.number, .attr = attributes_of(inode)};
  }

  // For a request whose reply is only that it went well.
  template <class Start>
  static void acknowledge(fuse_req_t request, const Start& start) {
    of(request).handle<void>(request, start,
                             [](fuse_req_t to, const auto&) { fuse_reply_err(to, 0); });
  }
};

}  // namespace stokefs::scratch
