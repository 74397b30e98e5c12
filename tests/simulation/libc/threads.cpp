// Threads, locks and clocks, on the scheduler. Mutexes and semaphores are real, but only ever
// tried.
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <ctime>
#include <set>

#include "core/result.h"
#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/next_symbol.h"
#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

// In 2023, so that the times which the kernel gives to real files are always later.
constexpr Duration kWallClockAtStart = 1'700'000'000s;

Duration read_clock(clockid_t clock) {
  const Host& host = *this_process().host;
  const Duration passed = now() + (now() * host.drift_per_thousand / 1000);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) {
    return kWallClockAtStart + host.wall_clock_error + passed;
  }
  return host.uptime_at_start + passed;
}

Duration duration_of(const timespec& time) {
  return (time.tv_sec * 1s) + (time.tv_nsec * 1ns);
}

Duration time_until(clockid_t clock, const timespec& deadline) {
  return duration_of(deadline) - read_clock(clock);
}

}  // namespace

extern "C" {

int simulated_clock_gettime(clockid_t clock, timespec* time) {
  if (!is_simulating()) {
    return REAL(clock_gettime)(clock, time);
  }
  const Duration reading = read_clock(clock);
  *time = {reading / 1s, reading % 1s / 1ns};
  return 0;
}

int simulated_gettimeofday(timeval* time, void* /*zone*/) {
  timespec exact{};
  simulated_clock_gettime(CLOCK_REALTIME, &exact);
  *time = {exact.tv_sec, exact.tv_nsec / 1000};
  return 0;
}

time_t simulated_time(time_t* copy) {
  timespec exact{};
  simulated_clock_gettime(CLOCK_REALTIME, &exact);
  if (copy != nullptr) {
    *copy = exact.tv_sec;
  }
  return exact.tv_sec;
}

int simulated_nanosleep(const timespec* time, timespec* /*left*/) {
  sleep_for(duration_of(*time));
  return 0;
}

int simulated_usleep(useconds_t time_us) {
  sleep_for(time_us * 1us);
  return 0;
}

int simulated_yield() {
  return simulated_usleep(0);
}

int simulated_create(pthread_t* thread, const pthread_attr_t* /*attributes*/, void* (*body)(void*),
                     void* argument) {
  *thread = start_thread(this_process(), [=] { body(argument); });
  return 0;
}

int simulated_join(pthread_t thread, void** result) {
  STOKEFS_CHECK(result == nullptr);
  join_thread(thread);
  return 0;
}

int simulated_lock(pthread_mutex_t* mutex) {
  while (pthread_mutex_trylock(mutex) == EBUSY) {
    wait_on(mutex);
  }
  return 0;
}

int simulated_unlock(pthread_mutex_t* mutex) {
  wake_all(mutex);
  return REAL(pthread_mutex_unlock)(mutex);
}

int simulated_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  simulated_unlock(mutex);
  wait_on(condition);
  return simulated_lock(mutex);
}

int simulated_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                        const timespec* deadline) {
  simulated_unlock(mutex);
  const bool was_woken = wait_on(condition, time_until(clock, *deadline));
  simulated_lock(mutex);
  return was_woken || time_until(clock, *deadline) > 0s ? 0 : ETIMEDOUT;
}

int simulated_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                        const timespec* deadline) {
  return simulated_clockwait(condition, mutex, CLOCK_REALTIME, deadline);
}

int simulated_signal(pthread_cond_t* condition) {
  wake_one(condition);
  return 0;
}

int simulated_broadcast(pthread_cond_t* condition) {
  wake_all(condition);
  return 0;
}

int simulated_once(pthread_once_t* flag, void (*body)()) {
  if (!is_simulating()) {
    return REAL(pthread_once)(flag, body);
  }
  // The body may wait, and the real function would then block its other callers.
  static std::set<const pthread_once_t*> under_way;
  while (!under_way.insert(flag).second) {
    wait_on(flag);
  }
  REAL(pthread_once)(flag, body);
  under_way.erase(flag);
  wake_all(flag);
  return 0;
}

int simulated_sem_post(sem_t* semaphore) {
  wake_all(semaphore);
  return REAL(sem_post)(semaphore);
}

int simulated_sem_wait(sem_t* semaphore) {
  while (sem_trywait(semaphore) != 0) {
    wait_on(semaphore);
  }
  return 0;
}

int simulated_sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* deadline) {
  while (sem_trywait(semaphore) != 0) {
    if (time_until(clock, *deadline) <= 0s) {
      return as_system_call(-ETIMEDOUT);
    }
    wait_on(semaphore, time_until(clock, *deadline));
  }
  return 0;
}

// The C++ library's futures and atomic waits call the kernel's futex by its number.
long simulated_syscall(long number, const uint32_t* word, long operation, long value,
                       const timespec* time, long fifth, long sixth) {
  if (number != SYS_futex) {
    return REAL(syscall)(number, word, operation, value, time, fifth, sixth);
  }
  const int command = static_cast<int>(operation) & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE) {
    wake_all(word);
    return 0;
  }
  STOKEFS_CHECK(command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET);
  if (*word != static_cast<uint32_t>(value)) {
    return as_system_call(-EAGAIN);
  }
  std::optional<Duration> limit;
  if (time != nullptr) {
    const auto clock = (operation & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    limit = command == FUTEX_WAIT ? duration_of(*time) : time_until(clock, *time);
  }
  return as_system_call(wait_on(word, limit) ? 0 : -ETIMEDOUT);
}

}  // extern "C"

STAND_IN(clock_gettime, simulated_clock_gettime);
STAND_IN(gettimeofday, simulated_gettimeofday);
STAND_IN(time, simulated_time);
STAND_IN(nanosleep, simulated_nanosleep);
STAND_IN(usleep, simulated_usleep);
STAND_IN(sched_yield, simulated_yield);
STAND_IN(pthread_create, simulated_create);
STAND_IN(pthread_join, simulated_join);
STAND_IN(pthread_mutex_lock, simulated_lock);
STAND_IN(pthread_mutex_unlock, simulated_unlock);
STAND_IN(pthread_cond_wait, simulated_wait);
STAND_IN(pthread_cond_clockwait, simulated_clockwait);
STAND_IN(pthread_cond_timedwait, simulated_timedwait);
STAND_IN(pthread_cond_signal, simulated_signal);
STAND_IN(pthread_cond_broadcast, simulated_broadcast);
STAND_IN(pthread_once, simulated_once);
STAND_IN(sem_post, simulated_sem_post);
STAND_IN(sem_wait, simulated_sem_wait);
STAND_IN(sem_clockwait, simulated_sem_clockwait);
STAND_IN(syscall, simulated_syscall);

}  // namespace stokefs::simulation
