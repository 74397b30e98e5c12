// The event loop on epoll, with a pool of threads for disk reads.
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <unordered_map>

#include "core/event_loop.h"
#include "core/work_pool.h"

namespace stokefs {
namespace {

constexpr size_t kReadThreads = 16;
constexpr int kEventsPerPoll = 64;

int outcome_of(ssize_t count) {
  return count < 0 ? -errno : static_cast<int>(count);
}

class EpollLoop final : public EventLoop {
 public:
  EpollLoop(Fd wake, Fd epoll) : EventLoop(std::move(wake)), epoll_(std::move(epoll)) {}

  [[nodiscard]] std::string_view name() const override { return "epoll"; }

  void when_ready(int fd, Direction direction, Completion done) override {
    Waiters& waiters = waiting_[fd];
    Completion& place = direction == Direction::in ? waiters.in : waiters.out;
    STOKEFS_CHECK(!place);
    place = std::move(done);
    arm(fd, waiters);
  }

  void receive(int socket, MutableBytes into, Completion done) override {
    attempt(socket, Direction::in, std::move(done),
            [=] { return recv(socket, into.data(), into.size(), 0); });
  }

  void send(int socket, const msghdr& message, Completion done) override {
    attempt(socket, Direction::out, std::move(done),
            [socket, &message] { return sendmsg(socket, &message, MSG_NOSIGNAL); });
  }

  void read_file(int fd, MutableBytes into, uint64_t offset, Completion done) override {
    readers_.submit<int>(
        [=] { return outcome_of(pread(fd, into.data(), into.size(), static_cast<off_t>(offset))); },
        [done = std::move(done)](Result<int> outcome) { done(*outcome); });
  }

 private:
  struct Waiters {
    Completion in;
    Completion out;
  };

  template <class Call>
  void attempt(int socket, Direction direction, Completion done, Call call) {
    const int outcome = outcome_of(call());
    if (outcome != -EAGAIN && outcome != -EINTR) {
      finished_.emplace_back(std::move(done), outcome);
      return;
    }
    when_ready(socket, direction, [=, this, done = std::move(done)](int ready) mutable {
      if (ready < 0) {
        done(ready);
      } else {
        attempt(socket, direction, std::move(done), call);
      }
    });
  }

  void arm(int fd, const Waiters& waiters) {
    epoll_event event{.events = EPOLLONESHOT, .data = {.fd = fd}};
    event.events |= (waiters.in ? EPOLLIN : 0U) | (waiters.out ? EPOLLOUT : 0U);
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) != 0 &&
        epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
      wake_waiters(fd, EPOLLERR, -errno);
    }
  }

  void wake_waiters(int fd, uint32_t events, int outcome) {
    Waiters& waiters = waiting_[fd];
    const uint32_t broken = EPOLLERR | EPOLLHUP;
    if (waiters.in && (events & (EPOLLIN | broken)) != 0) {
      finished_.emplace_back(std::exchange(waiters.in, nullptr), outcome);
    }
    if (waiters.out && (events & (EPOLLOUT | broken)) != 0) {
      finished_.emplace_back(std::exchange(waiters.out, nullptr), outcome);
    }
    if (waiters.in || waiters.out) {
      arm(fd, waiters);
    } else {
      waiting_.erase(fd);
    }
  }

  void poll(Duration limit) override {
    const auto wait = finished_.empty() ? std::chrono::ceil<std::chrono::milliseconds>(limit) : 0ms;
    std::array<epoll_event, kEventsPerPoll> events{};
    const int count =
        epoll_wait(epoll_.get(), events.data(), kEventsPerPoll, static_cast<int>(wait.count()));
    for (int i = 0; i < count; ++i) {
      wake_waiters(events[i].data.fd, events[i].events, 0);
    }
    for (auto& [done, outcome] : std::exchange(finished_, {})) {
      std::exchange(done, nullptr)(outcome);
    }
  }

  Fd epoll_;
  std::unordered_map<int, Waiters> waiting_;
  std::vector<std::pair<Completion, int>> finished_;
  WorkPool readers_{*this, kReadThreads};
};

}  // namespace

Result<std::unique_ptr<EventLoop>> EventLoop::create_epoll() {
  Fd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  Fd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!wake || !epoll) {
    return os_error(errno, "cannot make an event loop");
  }
  return {std::make_unique<EpollLoop>(std::move(wake), std::move(epoll))};
}

}  // namespace stokefs
