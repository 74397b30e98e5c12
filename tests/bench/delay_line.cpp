// Joins two network namespaces by a link that holds each packet for a time, for kernels without
// netem. Each end is a TUN device called "line". Prints "ready" once both exist.
//
//   delay_line NAMESPACE_FILE NAMESPACE_FILE ONE_WAY_MICROSECONDS
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <deque>
#include <thread>

#include "core/buffer.h"
#include "core/event_loop.h"
#include "core/file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxPacketBytes = 64 * kKiB;
constexpr size_t kMaxPackets = 4096;

Result<Fd> make_end(const Path& network) {
  if (setns(TRY(open_file(network, O_RDONLY)).get(), CLONE_NEWNET) != 0) {
    return os_error(errno, "cannot enter a namespace");
  }
  Fd device = TRY(open_file("/dev/net/tun", O_RDWR | O_NONBLOCK));
  ifreq request{};
  std::string_view("line").copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  if (ioctl(device.get(), TUNSETIFF, &request) != 0) {
    return os_error(errno, "cannot make a TUN device");
  }
  return device;
}

[[noreturn]] void carry(int from, int to, Duration delay) {
  prctl(PR_SET_TIMERSLACK, 1);
  std::deque<std::pair<Deadline, Buffer>> packets;
  while (true) {
    const Duration wait =
        packets.empty() ? 1s : std::max(packets.front().first - Clock::now(), Duration());
    const timespec limit{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s) / 1ns};
    pollfd arrival{.fd = packets.size() < kMaxPackets ? from : -1, .events = POLLIN};
    if (ppoll(&arrival, 1, &limit, nullptr) > 0) {
      const Buffer packet(kMaxPacketBytes);
      if (const ssize_t size = read(from, packet.data(), packet.size()); size > 0) {
        packets.emplace_back(Clock::now() + delay, packet.slice(0, size));
      }
    }
    for (; !packets.empty() && packets.front().first <= Clock::now(); packets.pop_front()) {
      std::ignore = write(to, packets.front().second.data(), packets.front().second.size());
    }
  }
}

Result<void> run(const std::vector<std::string_view>& words) {
  const auto microseconds = words.size() == 3 ? parse_number<unsigned>(words[2]) : std::nullopt;
  if (!microseconds) {
    return fail(Errc::invalid, "usage: delay_line NAMESPACE_FILE NAMESPACE_FILE MICROSECONDS");
  }
  const Fd one = TRY(make_end(words[0]));
  const Fd other = TRY(make_end(words[1]));
  fmt::print("ready\n");
  std::ignore = std::fflush(stdout);
  const std::jthread back(carry, other.get(), one.get(), *microseconds * 1us);
  carry(one.get(), other.get(), *microseconds * 1us);
}

}  // namespace
}  // namespace stokefs

int main(int count, char** words) try {
  const auto ran = stokefs::run({words + 1, words + count});
  fmt::print(stderr, "{}\n", ran.error().message);
  return 1;
} catch (const std::exception& problem) {
  std::ignore = std::fputs(problem.what(), stderr);
  return 1;
}
