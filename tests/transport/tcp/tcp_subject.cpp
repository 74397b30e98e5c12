#include "tests/transport/subject.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {

std::unique_ptr<Transport> make_subject(EventLoop& loop) {
  return std::make_unique<TcpTransport>(loop);
}

std::string subject_host() {
  return "127.0.0.1";
}

}  // namespace stokefs
