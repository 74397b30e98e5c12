// Sends buffers by lending their pages to the kernel, which spares the sender's copy. The network
// may read a lent page until the peer has received it, so the page must not change before then.
#pragma once

#include <sys/uio.h>

#include <span>

#include "core/buffer.h"

namespace stokefs {

// Not if the kernel's pages are larger than ours, since buffers would then share them.
bool can_lend_pages();

// Sends as much as the non-blocking socket takes now. Gives the count, or minus an errno.
// The process must ignore SIGPIPE.
int send_lent(int socket, std::span<const iovec> parts);

// For a buffer that the peer may never confirm. The kernel keeps its pages, and the memory gets new
// ones. All of the pages that it touches must be of no more use.
void abandon_pages(const Buffer& lent);

}  // namespace stokefs
