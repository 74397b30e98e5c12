#include "fs/s3/key_cache.h"

#include <algorithm>
#include <limits>

#include "fs/s3/key_sources.h"

namespace stokefs {
namespace {

// In seconds of the wall clock, which is what keys expire by.
constexpr std::time_t kRenewalMargin = 15 * 60L;
constexpr std::time_t kRetryPause = 5;
constexpr std::time_t kRereadPause = 1;
constexpr std::time_t kNever = std::numeric_limits<std::time_t>::max();

struct KeyCache {
  std::mutex mutex;
  std::optional<AwsKeys> keys;
  std::time_t renew_at = 0;
};

KeyCache& key_cache() {
  static KeyCache cache;
  return cache;
}

std::time_t renewal_time(const FoundKeys& found, std::time_t now) {
  if (found.keys.expires_unix_s == 0) {
    return found.is_cheap_to_find ? now + kRereadPause : kNever;
  }
  const std::time_t left = found.keys.expires_unix_s - now;
  return now + std::max(left - std::min(left / 2, kRenewalMargin), kRereadPause);
}

}  // namespace

Result<AwsKeys> current_aws_keys(const Halt& halt) {
  KeyCache& cache = key_cache();
  const std::scoped_lock lock(cache.mutex);
  if (cache.keys && std::time(nullptr) < cache.renew_at) {
    return *cache.keys;
  }
  Result<FoundKeys> found = find_aws_keys(halt);
  const std::time_t now = std::time(nullptr);
  if (found && found->keys.access_key.empty() && cache.keys && !cache.keys->access_key.empty()) {
    found = fail(Errc::unavailable, "their source has none now");
  }
  if (found) {
    cache.keys = found->keys;
    cache.renew_at = renewal_time(*found, now);
    return found->keys;
  }
  if (!cache.keys) {
    return found.error();
  }
  const std::time_t expiry = cache.keys->expires_unix_s;
  if (expiry != 0 && now >= expiry) {
    return Error(Errc::unavailable,
                 "the AWS keys have expired, and cannot be renewed: " + found.error().message);
  }
  cache.renew_at = std::min(now + kRetryPause, expiry == 0 ? kNever : expiry);
  return *cache.keys;
}

void doubt_aws_keys(const AwsKeys& refused) {
  KeyCache& cache = key_cache();
  const std::scoped_lock lock(cache.mutex);
  if (cache.keys == refused) {
    cache.renew_at = 0;
  }
}

}  // namespace stokefs
