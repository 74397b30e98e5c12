#include "tests/simulation/machine/scheduler.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "tests/simulation/machine/fiber.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr Duration kShortestWait = 1us;  // So that time passes for a thread that polls.

using Events = std::multimap<Duration, std::function<void()>>;

// Its fiber never ends. Once it has been joined, it serves as the next thread that is started.
struct Thread {
  Thread(size_t its_number, void (*serve)()) : number(its_number), fiber(serve) {}

  size_t number;
  Fiber fiber;
  Process* process = nullptr;
  std::function<void()> body;  // Empty once it has returned.
  const void* key = nullptr;
  std::optional<Events::iterator> timeout;
  bool was_woken = false;
};

struct Scheduler {
  Duration time{};
  Events events;
  std::deque<Thread> threads;
  Thread* running = nullptr;
  bool is_between_turns = false;
  std::vector<Thread*> ready;
  std::vector<Thread*> paused;
  std::vector<Thread*> spare;
  std::unordered_map<const void*, std::vector<Thread*>> waiting;
};

Scheduler scheduler;
thread_local Thread* self = nullptr;

Thread& add_thread(void (*serve)()) {
  return scheduler.threads.emplace_back(scheduler.threads.size() + 1, serve);
}

void end_wait(Thread& thread) {
  const auto waiters = scheduler.waiting.find(thread.key);
  std::erase(waiters->second, &thread);
  if (waiters->second.empty()) {
    scheduler.waiting.erase(waiters);
  }
  scheduler.ready.push_back(&thread);
}

void wake(Thread& thread) {
  if (thread.timeout) {
    scheduler.events.erase(*thread.timeout);
    thread.timeout.reset();
  }
  thread.was_woken = true;
  end_wait(thread);
}

Thread& choose_next() {
  while (true) {
    while (scheduler.ready.empty()) {
      if (scheduler.events.empty()) {
        violation("every thread waits for ever");
      }
      const auto event = scheduler.events.extract(scheduler.events.begin());
      scheduler.time = event.key();
      scheduler.is_between_turns = true;
      event.mapped()();
      scheduler.is_between_turns = false;
    }
    std::swap(any_of(scheduler.ready), scheduler.ready.back());
    Thread* thread = scheduler.ready.back();
    scheduler.ready.pop_back();
    if (thread->process->is_dead) {
      continue;
    }
    if (!thread->process->is_paused) {
      return *thread;
    }
    scheduler.paused.push_back(thread);
  }
}

void pass_turn() {
  const int saved_errno = errno;
  Thread& next = choose_next();
  add_to_digest(next.number);
  add_to_digest(scheduler.time.count());
  if (&next != self) {
    scheduler.running = &next;
    self->fiber.switch_to(next.fiber);
  }
  errno = saved_errno;
}

void serve() {
  self = scheduler.running;
  while (true) {
    self->body();
    self->body = nullptr;
    wake_all(&self->body);
    pass_turn();
  }
}

}  // namespace

void begin_simulation(Process& first) {
  self = &add_thread(nullptr);
  self->process = &first;
}

bool is_simulating() {
  return self != nullptr;
}

bool is_between_turns() {
  return scheduler.is_between_turns;
}

Process& this_process() {
  return *self->process;
}

Duration now() {
  return scheduler.time;
}

pthread_t start_thread(Process& process, std::function<void()> body) {
  if (scheduler.spare.empty()) {
    scheduler.spare.push_back(&add_thread(serve));
  }
  Thread& thread = *scheduler.spare.back();
  scheduler.spare.pop_back();
  thread.process = &process;
  thread.body = std::move(body);
  scheduler.ready.push_back(&thread);
  return thread.fiber.handle();
}

void join_thread(pthread_t thread) {
  Thread& joined = *std::ranges::find(scheduler.threads, thread,
                                      [](const Thread& each) { return each.fiber.handle(); });
  while (joined.body) {
    wait_on(&joined.body);
  }
  scheduler.spare.push_back(&joined);
}

bool wait_on(const void* key, std::optional<Duration> limit) {
  Thread& thread = *self;
  thread.key = key;
  thread.was_woken = false;
  scheduler.waiting[key].push_back(&thread);
  if (limit) {
    thread.timeout = scheduler.events.emplace(now() + std::max(*limit, kShortestWait), [&thread] {
      thread.timeout.reset();
      end_wait(thread);
    });
  }
  pass_turn();
  return thread.was_woken;
}

void wake_all(const void* key) {
  while (is_simulating() && scheduler.waiting.contains(key)) {
    wake(*scheduler.waiting.at(key).front());
  }
}

void wake_one(const void* key) {
  while (is_simulating() && scheduler.waiting.contains(key)) {
    Thread& thread = *any_of(scheduler.waiting.at(key));
    wake(thread);
    if (!thread.process->is_dead) {
      return;
    }
  }
}

void sleep_for(Duration time) {
  wait_on(self, time);
}

void schedule(Duration delay, std::function<void()> action) {
  scheduler.events.emplace(now() + delay, std::move(action));
}

void resume(Process& process) {
  process.is_paused = false;
  for (Thread* thread : std::exchange(scheduler.paused, {})) {
    scheduler.ready.push_back(thread);
  }
}

}  // namespace stokefs::simulation
