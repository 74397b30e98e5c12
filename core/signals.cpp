#include "core/signals.h"

#include <sys/signalfd.h>

#include <csignal>
#include <cstdlib>

#include "core/cancel_token.h"

namespace stokefs {
namespace {

sigset_t stop_signals() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, private_stop_signal());
  if (std::getenv(kShelterVariable) != nullptr) {
    return set;
  }
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number == SIGTERM || action.sa_handler != SIG_IGN) {
      sigaddset(&set, number);
    }
  }
  return set;
}

}  // namespace

int private_stop_signal() {
  return SIGRTMIN + 3;
}

void block_stop_signals() {
  const sigset_t set = stop_signals();
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

bool take_stop_signal() {
  const sigset_t set = stop_signals();
  const timespec no_wait{};
  return sigtimedwait(&set, nullptr, &no_wait) > 0;
}

StopSignal::StopSignal(EventLoop& loop, CancelToken* cancel_token) {
  const sigset_t set = stop_signals();
  auto fd = std::make_shared<Fd>(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!*fd) {
    return;  // Unless they are blocked, the signals then end the process, which loses nothing.
  }
  block_stop_signals();
  loop.when_ready(fd->get(), Direction::in, lifetime_.guard([this, fd, cancel_token](int) {
    received_ = true;
    if (cancel_token != nullptr) {
      cancel_token->cancel(fail(Errc::interrupted, "it was interrupted"));
    }
  }));
}

}  // namespace stokefs
