// The ioctl that gives a mount part of a plan. It is made on a directory, which its paths start
// from. The Python package makes it too, with mounts of any release, so this layout never changes.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

namespace stokefs {

// Takes the place of the request's first bytes.
struct PlanReply {
  uint32_t planned = 0;
  uint32_t unusable = 0;  // Paths of no regular file that the caller may read.
  uint32_t first_unusable = 0;
  uint32_t left_out = 0;  // For lack of memory.
  uint32_t is_off = 0;    // The mount fetches nothing ahead.
};

struct PlanRequest {
  static constexpr uint32_t kCancel = 1;

  uint64_t plan = 0;  // The caller's choice. Each user has their own.
  uint32_t flags = 0;
  uint32_t bytes = 0;
  std::array<char, 8168> paths{};  // Each ends with a zero byte.
};

constexpr unsigned kPlanIoctl = _IOWR('K', 2, PlanRequest);
static_assert(kPlanIoctl == 0xDFF84B02);

}  // namespace stokefs
