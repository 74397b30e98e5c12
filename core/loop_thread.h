// Runs a loop on a thread that takes no signals. Make it after all that uses the loop.
#pragma once

#include <csignal>
#include <thread>

#include "core/event_loop.h"

namespace stokefs {

class LoopThread {
 public:
  explicit LoopThread(EventLoop& loop) : loop_(loop) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    thread_ = std::thread([this] { loop_.run_until([this] { return is_ending_; }); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;

  ~LoopThread() {
    loop_.post([this] { is_ending_ = true; });
    thread_.join();
  }

 private:
  EventLoop& loop_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace stokefs
