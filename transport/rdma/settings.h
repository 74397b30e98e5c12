// How RDMA connections behave on the site's fabric. Like NCCL's and UCX's, these come from the
// environment, so that they reach every program, the library among them.
#pragma once

#include <cstdint>
#include <optional>

#include "core/result.h"

namespace stokefs::rdma {

struct Settings {
  std::optional<uint8_t> type_of_service;

  // A dead link shows after `retries` and one silences of 4.096 us << `ack_timeout`, or about eight
  // seconds. With less, a paused switch port or a busy host passes for one.
  uint8_t ack_timeout = 18;
  uint8_t retries = 6;

  static Result<Settings> from_environment();
};

}  // namespace stokefs::rdma
