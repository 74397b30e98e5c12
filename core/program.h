// Running other programs, and daemons. All of it blocks.
#pragma once

#include <string>
#include <vector>

#include "core/child_process.h"
#include "core/event_loop.h"
#include "core/file.h"

namespace stokefs {

class CancelToken;

using Words = std::vector<std::string>;

// As exec takes them: each word, and then null.
std::vector<char*> pointers_to(Words& words);

bool is_on_path(std::string_view program);
Result<Path> own_program();

// Runs a program to its end. If it fails, the error is what it printed.
Result<void> run_program(const Words& words);

// Gives what it printed to its standard output. Its errors go to this process's. It is killed
// if it runs out of time, or the token is cancelled.
Result<std::string> output_of_program(const Words& words, Duration patience,
                                      const CancelToken& cancel_token);

// Starts a program in a session of its own, with its output appended to the log. Unless it is
// detached, it is stopped with SIGTERM.
Result<ChildProcess> start_daemon(const Words& words, const Path& log);

// Runs `body` in a child, in a session of its own, and returns when that has called its argument or
// failed. From that call on, the child's output is appended to the log.
Result<void> run_in_background(const Path& log,
                               const std::function<Result<void>(const Action& ready)>& body);

}  // namespace stokefs
