// Starting, watching and waiting for other processes. All of it blocks.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "core/event_loop.h"
#include "core/file.h"

namespace stokefs {

class CancelToken;

using Words = std::vector<std::string>;

// Whether the condition came true in time.
bool poll_until(const std::function<bool()>& condition, Duration patience);

bool is_on_path(std::string_view program);
Result<Path> own_program();

// Runs a program to its end. If it fails, the error is what it printed.
Result<void> run_program(const Words& words);

// Gives what it printed to its standard output. Its errors go to this process's. It is killed
// if it runs out of time, or the token is cancelled.
Result<std::string> output_of_program(const Words& words, Duration patience,
                                      const CancelToken& cancel_token);

// Starts a program in a session of its own, with its output appended to the log.
Result<pid_t> start_daemon(const Words& words, const Path& log);

// Runs `body` in a child, in a session of its own, and returns when that has called its argument or
// failed. From that call on, the child's output is appended to the log.
Result<void> run_in_background(const Path& log,
                               const std::function<Result<void>(const Action& ready)>& body);

// Whether the process is alive and is this program, running the given command.
bool is_running_as(pid_t pid, std::string_view command);

// The process that has both threads. 0 if there is none, or it cannot be seen.
pid_t process_of_threads(pid_t one, pid_t other);

// Whether a process, or a thread's, has a descriptor for writing to a file with that inode number,
// or a shared mapping of one; if that can be seen. It may have to wait for a process that is in
// exec.
std::optional<bool> can_write_to(pid_t process, uint64_t inode);

// Whether the thread has a signal pending that will end it. False if it cannot be seen.
bool has_fatal_signal(pid_t thread);
bool shows_fatal_signal(std::string_view proc_status);

}  // namespace stokefs
