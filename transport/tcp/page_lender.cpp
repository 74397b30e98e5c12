#include "transport/tcp/page_lender.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "core/fd.h"
#include "core/memory.h"

namespace stokefs {
namespace {

constexpr int kPipeBytes = 1 * kMiB;

// Pipes count against a limit for each user, so a thread's connections share one, and each send
// leaves it empty.
struct LendingPipe {
  LendingPipe() {
    std::array ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
      out = Fd(ends[0]);
      in = Fd(ends[1]);
      fcntl(in.get(), F_SETPIPE_SZ, kPipeBytes);  // A smaller one only takes more calls.
    }
  }

  Fd in;
  Fd out;
  Fd sink{open("/dev/null", O_WRONLY | O_CLOEXEC)};
};

}  // namespace

bool can_lend_pages() {
  return kernel_page_bytes() == kPageBytes;
}

int send_lent(int socket, std::span<const iovec> parts) {
  thread_local LendingPipe pipe;
  const ssize_t lent = vmsplice(pipe.in.get(), parts.data(), parts.size(), SPLICE_F_NONBLOCK);
  if (lent < 0) {
    return -errno;
  }
  const ssize_t sent = splice(pipe.out.get(), nullptr, socket, nullptr, lent, SPLICE_F_NONBLOCK);
  const int outcome = sent < 0 ? -errno : static_cast<int>(sent);
  if (const ssize_t left = lent - std::max<ssize_t>(sent, 0);
      left > 0 &&
      splice(pipe.out.get(), nullptr, pipe.sink.get(), nullptr, left, SPLICE_F_NONBLOCK) != left) {
    pipe = LendingPipe();
  }
  return outcome;
}

void abandon_pages(const Buffer& lent) {
  const size_t before = reinterpret_cast<uintptr_t>(lent.data()) % kPageBytes;
  STOKEFS_CHECK(lent.size() == 0 ||
                madvise(lent.data() - before, round_up(before + lent.size(), kPageBytes),
                        MADV_DONTNEED) == 0);
}

}  // namespace stokefs
