#include "cli/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

Result<void> send_datagram(std::string_view name, std::string_view message) {
  const std::string quoted = quote(name);
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (name.size() > sizeof address.sun_path) {
    return os_error(ENAMETOOLONG, quoted);
  }
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) {
    address.sun_path[0] = '\0';  // An abstract socket.
  }
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  TRY(checked(socket.get(), quoted));
  return checked(::sendto(socket.get(), message.data(), message.size(), MSG_NOSIGNAL,
                          reinterpret_cast<const sockaddr*>(&address), size),
                 quoted);
}

}  // namespace

void report_ready() {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr || *name == '\0') {
    return;
  }
  if (const auto sent = send_datagram(name, "READY=1"); !sent) {
    log::warning("cannot tell the service manager of the start: {}", sent.error().message);
  }
}

}  // namespace stokefs::cli
