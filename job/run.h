// Stages, mounts, runs a command, drains, and clears everything away. docs/jobs.md has the rules.
#pragma once

#include "job/versions.h"

namespace stokefs::job {

struct RunOptions {
  Words command;
  std::string cluster_flag;
  Wanted wanted;
  std::string point;
  Words mount_options;
  bool intercepts = false;
  std::optional<std::string> writable;  // As for a mount.

  std::string volume;
  std::string scratch_point;
  std::string target;
  Words create_options;
  Duration drain_timeout = 600s;

  Words pool;
  std::string interface;
  Words meta_options;
  Words store_options;
};

struct Ran {
  int status = 0;  // The command's; or if a signal came before it, the status for that.
  Result<void> outcome;
};

// Blocks signals for good. The process must have no other thread.
Ran run(const RunOptions& options);

}  // namespace stokefs::job
