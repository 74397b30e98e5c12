// Simulated time, and threads that take turns in an order that the seed picks.
//
// Only one thread runs, and it runs until it waits. Time stands still while any thread can run, and
// then jumps to the next event. So nothing in the simulation needs a lock.
#pragma once

#include <pthread.h>

#include <functional>
#include <optional>

#include "tests/simulation/machine/host.h"

namespace stokefs::simulation {

// The calling thread, which must be the program's only one, becomes the first of the simulation.
void begin_simulation(Process& first);
bool is_simulating();
bool is_between_turns();  // As a scheduled action is, whichever thread runs it.

Process& this_process();
Duration now();  // Since the run began, by no host's clock.

pthread_t start_thread(Process& process, std::function<void()> body);
void join_thread(pthread_t thread);

// Waits for a wake with the same key, which is any address. False if the time ran out first.
bool wait_on(const void* key, std::optional<Duration> limit = {});
void wake_all(const void* key);
void wake_one(const void* key);
void sleep_for(Duration time);

// The action runs between turns, as part of no process, and must not wait.
void schedule(Duration delay, std::function<void()> action);

// The threads of a process that is paused or dead get no turn.
void resume(Process& process);

}  // namespace stokefs::simulation
