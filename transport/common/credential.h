// What a process holds to be let in, and what a server knows of a peer that it has let in.
#pragma once

#include "core/id.h"
#include "transport/common/key.h"

namespace stokefs {

constexpr size_t kMaxJobBytes = 128;

struct Peer {
  Id grant;                    // Empty for the cluster's own key, which allows everything.
  int64_t expires_unix_s = 0;  // 0 for never.

  // Its own word, for sharing the stores.
  std::string job;
  bool is_background = false;

  [[nodiscard]] bool has_expired() const;

  // Empty outside Slurm, where a job's name differs from node to node.
  [[nodiscard]] std::string slurm_job() const { return job.starts_with("slurm:") ? job : ""; }
};

struct Credential {
  Key key;  // The cluster's, or a grant's.
  Peer self;
  bool encrypts = false;

  // For the cluster's key: what a grant's holder is to have.
  [[nodiscard]] Credential narrowed(const Id& grant, int64_t expires_unix_s) const;

  // What its holder proves to know. Either end can work it out.
  [[nodiscard]] Key secret() const;
  [[nodiscard]] Key secret_of(const Peer& peer) const;
};

// Slurm's job, or else the process group.
std::string own_job();

}  // namespace stokefs
