// Sockets, eventfd and epoll, as far as the event loop and the TCP transport use them. Their
// descriptors have numbers that the kernel never gives, so any other call on one fails.
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <map>

#include "core/result.h"
#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/network.h"
#include "tests/simulation/machine/next_symbol.h"
#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

constexpr int kFirstDescriptor = 1 << 30;

struct Descriptor {
  Socket* socket = nullptr;
  eventfd_t counter = 0;
  const void* watcher = nullptr;
  std::map<int, uint32_t>
      armed;  // Of an epoll descriptor: the events that each fd is to give once.
  bool is_closed = false;
  bool is_datagram = false;  // Such a socket serves only to find the host's own address.
};

std::deque<Descriptor> descriptors;

int add_descriptor(Socket* socket = nullptr) {
  descriptors.push_back({.socket = socket});
  return kFirstDescriptor + static_cast<int>(descriptors.size()) - 1;
}

Descriptor& descriptor_of(int fd) {
  return descriptors.at(fd - kFirstDescriptor);
}

Socket& socket_of(int fd) {
  return *descriptor_of(fd).socket;
}

uint32_t events_of(const Descriptor& descriptor) {
  if (descriptor.is_closed) {
    return 0;
  }
  if (descriptor.socket == nullptr) {
    return descriptor.counter > 0 ? EPOLLIN : 0U;
  }
  return (descriptor.socket->is_readable() ? EPOLLIN : 0U) |
         (descriptor.socket->is_writable() ? EPOLLOUT : 0U);
}

int take_events(Descriptor& poller, epoll_event* events, int most) {
  int taken = 0;
  for (auto each = poller.armed.begin(); each != poller.armed.end() && taken < most;) {
    if (const uint32_t ready = events_of(descriptor_of(each->first)) & each->second; ready != 0) {
      events[taken++] = {.events = ready, .data = {.fd = each->first}};
      each = poller.armed.erase(each);
    } else {
      ++each;
    }
  }
  return taken;
}

void give_address(uint32_t host, uint16_t port, sockaddr_in* address, socklen_t* length) {
  *address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(host)}};
  *length = sizeof(*address);
}

}  // namespace

extern "C" {

int simulated_socket(int family, int type, int /*protocol*/) {
  if (family != AF_INET) {
    return as_system_call(-EAFNOSUPPORT);
  }
  const int fd = add_descriptor(&Socket::open(this_process()));
  descriptor_of(fd).is_datagram = (type & SOCK_DGRAM) != 0;
  return fd;
}

int simulated_bind(int fd, const sockaddr_in* address, socklen_t /*length*/) {
  return as_system_call(socket_of(fd).bind(ntohs(address->sin_port)));
}

int simulated_listen(int fd, int /*backlog*/) {
  socket_of(fd).listen();
  return 0;
}

int simulated_accept(int fd, sockaddr_in* address, socklen_t* length, int /*flags*/) {
  Socket* accepted = socket_of(fd).accept();
  if (accepted == nullptr) {
    return as_system_call(-EAGAIN);
  }
  give_address(accepted->remote_address(), accepted->remote_port(), address, length);
  return add_descriptor(accepted);
}

int simulated_connect(int fd, const sockaddr_in* address, socklen_t /*length*/) {
  if (descriptor_of(fd).is_datagram) {
    return 0;
  }
  socket_of(fd).connect(ntohl(address->sin_addr.s_addr), ntohs(address->sin_port));
  return as_system_call(-EINPROGRESS);
}

int simulated_getsockname(int fd, sockaddr_in* address, socklen_t* length) {
  give_address(socket_of(fd).address(), socket_of(fd).port(), address, length);
  return 0;
}

int simulated_getsockopt(int fd, int level, int option, int* value, socklen_t* /*length*/) {
  if (level != SOL_SOCKET || option != SO_ERROR) {
    return as_system_call(-ENOPROTOOPT);
  }
  *value = socket_of(fd).error();
  return 0;
}

int simulated_setsockopt() {
  return 0;
}

ssize_t simulated_send(int fd, const char* bytes, size_t size, int /*flags*/) {
  return size == 0 ? 0 : as_system_call(socket_of(fd).send({bytes, size}));
}

ssize_t simulated_sendmsg(int fd, const msghdr* message, int /*flags*/) {
  std::string bytes;
  for (const iovec& part : std::span(message->msg_iov, message->msg_iovlen)) {
    bytes.append(static_cast<const char*>(part.iov_base), part.iov_len);
  }
  return as_system_call(socket_of(fd).send(std::move(bytes)));
}

ssize_t simulated_recv(int fd, uint8_t* into, size_t size, int /*flags*/) {
  return as_system_call(socket_of(fd).receive({into, size}));
}

int simulated_shutdown(int fd, int /*how*/) {
  socket_of(fd).close();
  return 0;
}

int simulated_close(int fd) {
  if (fd < kFirstDescriptor) {
    return REAL(close)(fd);
  }
  descriptor_of(fd).is_closed = true;
  if (Socket* socket = descriptor_of(fd).socket) {
    socket->close();
  }
  return 0;
}

// For an epoll descriptor, an eventfd, and a signalfd to which no signal ever comes.
int simulated_new_descriptor() {
  return add_descriptor();
}

int simulated_eventfd_read(int fd, eventfd_t* value) {
  *value = std::exchange(descriptor_of(fd).counter, 0);
  return as_system_call(*value == 0 ? -EAGAIN : 0);
}

int simulated_eventfd_write(int fd, eventfd_t value) {
  descriptor_of(fd).counter += value;
  wake_all(descriptor_of(fd).watcher);
  return 0;
}

int simulated_epoll_ctl(int epoll, int /*operation*/, int fd, const epoll_event* event) {
  STOKEFS_CHECK((event->events & EPOLLONESHOT) != 0 && event->data.fd == fd);
  Descriptor& poller = descriptor_of(epoll);
  poller.armed[fd] = event->events;
  descriptor_of(fd).watcher = &poller;
  if (Socket* socket = descriptor_of(fd).socket) {
    socket->set_watcher(&poller);
  }
  return 0;
}

int simulated_epoll_wait(int epoll, epoll_event* events, int most, int limit_ms) {
  Descriptor& poller = descriptor_of(epoll);
  if (const int taken = take_events(poller, events, most); taken > 0 || limit_ms == 0) {
    return taken;
  }
  wait_on(&poller, limit_ms * 1ms);
  return take_events(poller, events, most);
}

int simulated_getifaddrs() {
  return as_system_call(-ENOSYS);
}

}  // extern "C"

STAND_IN(socket, simulated_socket);
STAND_IN(bind, simulated_bind);
STAND_IN(listen, simulated_listen);
STAND_IN(accept4, simulated_accept);
STAND_IN(connect, simulated_connect);
STAND_IN(getsockname, simulated_getsockname);
STAND_IN(getsockopt, simulated_getsockopt);
STAND_IN(setsockopt, simulated_setsockopt);
STAND_IN(send, simulated_send);
STAND_IN(sendmsg, simulated_sendmsg);
STAND_IN(recv, simulated_recv);
STAND_IN(shutdown, simulated_shutdown);
STAND_IN(close, simulated_close);
STAND_IN(eventfd, simulated_new_descriptor);
STAND_IN(signalfd, simulated_new_descriptor);
STAND_IN(epoll_create1, simulated_new_descriptor);
STAND_IN(eventfd_read, simulated_eventfd_read);
STAND_IN(eventfd_write, simulated_eventfd_write);
STAND_IN(epoll_ctl, simulated_epoll_ctl);
STAND_IN(epoll_wait, simulated_epoll_wait);
STAND_IN(getifaddrs, simulated_getifaddrs);

}  // namespace stokefs::simulation
