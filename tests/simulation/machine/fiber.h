// A simulated thread's stack, registers and thread-local storage. All fibers take turns on one
// thread of the kernel, since a switch there would cost more than most turns do.
#pragma once

#include <pthread.h>
#include <ucontext.h>

namespace stokefs::simulation {

class Fiber {
 public:
  // With a body, which must never return, it starts at its first turn. With none, it is the caller.
  explicit Fiber(void (*body)() = nullptr);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // What pthread_self gives in it.
  [[nodiscard]] pthread_t handle() const { return handle_; }

  // From this one. Returns at its next turn.
  void switch_to(Fiber& next);

 private:
  ucontext_t context_{};
  pthread_t handle_ = pthread_self();
  void* thread_pointer_ = __builtin_thread_pointer();
};

}  // namespace stokefs::simulation
