#include "transport/tcp/congestion.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <string>

#include "core/clock.h"
#include "core/fd.h"

namespace stokefs {
namespace {

constexpr Duration kShortRoundTrip = 5ms;

std::string congestion_control_of(int socket) {
  std::array<char, 16> name{};
  socklen_t bytes = name.size() - 1;
  getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &bytes);
  return name.data();
}

bool set_congestion_control(int socket, std::string_view name) {
  return setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(),
                    static_cast<socklen_t>(name.size())) == 0;
}

}  // namespace

// Reno is open to every user.
void avoid_pacing(int socket) {
  if (congestion_control_of(socket).starts_with("bbr") &&
      !set_congestion_control(socket, "cubic")) {
    set_congestion_control(socket, "reno");
  }
}

void suit_congestion_control_to_path(int socket) {
  tcp_info path{};
  socklen_t bytes = sizeof(path);
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &path, &bytes) == 0 &&
      path.tcpi_rtt * 1us > kShortRoundTrip) {
    const Fd fresh(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_congestion_control(socket, congestion_control_of(fresh.get()));
  }
}

}  // namespace stokefs
