// The event loop on io_uring.
#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <unordered_map>

#include "core/event_loop.h"

namespace stokefs {
namespace {

constexpr unsigned kQueueEntries = 256;

class UringLoop final : public EventLoop {
 public:
  UringLoop(Fd wake, const io_uring& ring) : EventLoop(std::move(wake)), ring_(ring) {}

  // The kernel may write to an operation's memory until it reports the operation.
  ~UringLoop() override {
    for (const auto& [ticket, done] : waiting_) {
      io_uring_sqe* entry = next_entry();
      io_uring_prep_cancel64(entry, ticket, 0);
      io_uring_sqe_set_data64(entry, 0);
    }
    while (!waiting_.empty()) {
      io_uring_submit_and_wait(&ring_, 1);
      while (const auto finished = next_finished()) {
        waiting_.erase(finished->first);
      }
    }
    io_uring_queue_exit(&ring_);
  }

  [[nodiscard]] std::string_view name() const override { return "io_uring"; }

  void when_ready(int fd, Direction direction, Completion done) override {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_poll_add(entry, fd, direction == Direction::in ? POLLIN : POLLOUT);
    track(entry, std::move(done));
  }

  void receive(int socket, MutableBytes into, Completion done) override {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_recv(entry, socket, into.data(), into.size(), 0);
    track(entry, std::move(done));
  }

  void send(int socket, const msghdr& message, Completion done) override {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_sendmsg(entry, socket, &message, MSG_NOSIGNAL);
    track(entry, std::move(done));
  }

  void read_file(int fd, MutableBytes into, uint64_t offset, Completion done) override {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_read(entry, fd, into.data(), static_cast<unsigned>(into.size()), offset);
    track(entry, std::move(done));
  }

 private:
  void poll(Duration limit) override {
    __kernel_timespec timeout{.tv_sec = limit / 1s, .tv_nsec = (limit % 1s) / 1ns};
    io_uring_cqe* first = nullptr;
    io_uring_submit_and_wait_timeout(&ring_, &first, 1, &timeout, nullptr);
    for (unsigned left = kQueueEntries; left > 0; --left) {
      const auto finished = next_finished();
      if (!finished) {
        break;
      }
      waiting_.extract(finished->first).mapped()(finished->second);
    }
  }

  // The ticket and result of an operation that has finished.
  std::optional<std::pair<uint64_t, int>> next_finished() {
    io_uring_cqe* entry = nullptr;
    if (io_uring_peek_cqe(&ring_, &entry) != 0) {
      return std::nullopt;
    }
    const std::pair<uint64_t, int> finished(io_uring_cqe_get_data64(entry), entry->res);
    io_uring_cqe_seen(&ring_, entry);
    return finished;
  }

  io_uring_sqe* next_entry() {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    while (entry == nullptr) {
      const int submitted = io_uring_submit(&ring_);
      STOKEFS_CHECK(submitted >= 0 || submitted == -EINTR || submitted == -EAGAIN);
      entry = io_uring_get_sqe(&ring_);
    }
    return entry;
  }

  void track(io_uring_sqe* entry, Completion done) {
    io_uring_sqe_set_data64(entry, ++last_ticket_);
    waiting_.emplace(last_ticket_, std::move(done));
  }

  io_uring ring_;
  uint64_t last_ticket_ = 0;
  std::unordered_map<uint64_t, Completion> waiting_;
};

}  // namespace

Result<std::unique_ptr<EventLoop>> EventLoop::create_uring() {
  Fd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake) {
    return os_error(errno, "cannot make an event loop");
  }
  // Kernels that lack this flag (before 5.19) also fail submissions while completions back up, and
  // may return EAGAIN for non-blocking sockets. They are served by epoll.
  io_uring ring{};
  if (const int outcome = io_uring_queue_init(kQueueEntries, &ring, IORING_SETUP_COOP_TASKRUN);
      outcome < 0) {
    return os_error(-outcome, "io_uring is not available");
  }
  return {std::make_unique<UringLoop>(std::move(wake), ring)};
}

}  // namespace stokefs
