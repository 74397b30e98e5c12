#include "tests/simulation/machine/fiber.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#ifdef __x86_64__
#include <asm/prctl.h>
#endif

#include "core/bytes.h"
#include "core/result.h"
#include "tests/simulation/machine/next_symbol.h"

namespace stokefs::simulation {
namespace {

constexpr size_t kStackBytes = kMiB;
constexpr size_t kGuardBytes = 64 * kKiB;

// Found while there is one thread.
auto* const real_syscall = REAL(syscall);

void set_thread_pointer(void* pointer) {
#ifdef __x86_64__
  real_syscall(SYS_arch_prctl, ARCH_SET_FS, pointer);
#elif defined(__aarch64__)
  __asm__ volatile("msr tpidr_el0, %0" : : "r"(pointer) : "memory");
#else
#error "The simulation needs a way to set this processor's thread pointer."
#endif
}

// Only the C library can set up thread-local storage. So a real thread gives its own away, and then
// sleeps for ever without touching it.
void* give_storage(void* pointer) {
  *static_cast<std::atomic<void*>*>(pointer) = __builtin_thread_pointer();
  while (true) {
    real_syscall(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
  }
}

}  // namespace

Fiber::Fiber(void (*body)()) {
  if (body == nullptr) {
    return;
  }
  std::atomic<void*> given = nullptr;
  STOKEFS_CHECK(REAL(pthread_create)(&handle_, nullptr, give_storage, &given) == 0);
  while (given == nullptr) {
    REAL(sched_yield)();
  }
  thread_pointer_ = given;

  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  STOKEFS_CHECK(stack != MAP_FAILED && mprotect(stack, kGuardBytes, PROT_NONE) == 0);
  getcontext(&context_);
  context_.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context_, body, 0);
}

void Fiber::switch_to(Fiber& next) {
  set_thread_pointer(next.thread_pointer_);
  swapcontext(&context_, &next.context_);
}

}  // namespace stokefs::simulation
