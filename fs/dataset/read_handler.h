// Answers reads of a mount's files, and logs those that fail. Belongs to the cluster's loop.
#pragma once

#include "fs/dataset/bypass_handler.h"
#include "fs/dataset/planner.h"

namespace stokefs {

class ReadHandler {
 public:
  ReadHandler(SharedState& shared, OpenVersions& versions, Planner& planner, BypassHandler& bypass)
      : shared_(shared), versions_(versions), planner_(planner), bypass_(bypass) {}

  // Short only at the end of the file.
  void read(uint64_t inode, BypassPolicy::Read read, const Callback<std::vector<Buffer>>& done);

 private:
  // The kernel repeats a failed read at once, which must not wait or be logged again.
  struct FailedRead {
    Error error;
    Deadline until;
  };

  void report_failed_read(uint64_t inode, const SharedVersion& dataset, const Node& file,
                          const Error& error);
  void remember_failure(uint64_t inode, const Error& error);

  SharedState& shared_;
  OpenVersions& versions_;
  Planner& planner_;
  BypassHandler& bypass_;
  LruMap<uint64_t, FailedRead> failed_reads_;
  Lifetime lifetime_;
};

}  // namespace stokefs
