#include "transport/common/credential.h"

#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "transport/common/address.h"

namespace stokefs {

bool Peer::has_expired() const {
  return expires_unix_s != 0 && expires_unix_s <= std::time(nullptr);
}

Credential Credential::narrowed(const Id& grant, int64_t expires_unix_s) const {
  const Peer holder{.grant = grant, .expires_unix_s = expires_unix_s};
  return {.key = secret_of(holder), .self = holder, .encrypts = encrypts};
}

Key Credential::secret() const {
  return self.grant.empty() ? secret_of(self) : key;
}

Key Credential::secret_of(const Peer& peer) const {
  return key.derive({bytes_of("stokefs credential"), memory_of(peer.grant),
                     bytes_of(peer.grant.empty() ? "cluster" : "grant"),
                     memory_of(peer.expires_unix_s)});
}

std::string own_job() {
  const char* job = std::getenv("SLURM_JOB_ID");
  return (job != nullptr && *job != '\0' ? fmt::format("slurm:{}", job)
                                         : fmt::format("{}:{}", host_name(), getpgrp()))
      .substr(0, kMaxJobBytes);
}

}  // namespace stokefs
