#include "transfer/s3/key_cache.h"

#include <algorithm>
#include <limits>

#include "transfer/s3/key_sources.h"

namespace stokefs {
namespace {

// In seconds of the wall clock, which is what keys expire by.
constexpr std::time_t kRenewalMargin = 15 * 60L;
constexpr std::time_t kRetryPause = 5;
constexpr std::time_t kRereadPause = 1;
constexpr std::time_t kNever = std::numeric_limits<std::time_t>::max();

struct KeyCache {
  std::mutex renewal;  // Held by the thread that looks for keys.
  std::mutex mutex;    // For the rest.
  std::optional<AwsKeys> keys;
  std::time_t renew_at = 0;  // 0 once they have been refused.

  // With `may_be_due`, also those whose renewal is due, while they last.
  std::optional<AwsKeys> usable(bool may_be_due) {
    const std::scoped_lock lock(mutex);
    const std::time_t now = std::time(nullptr);
    const bool lasts = keys && renew_at != 0 && now < keys->expires_unix_s;
    return now < renew_at || (may_be_due && lasts) ? keys : std::nullopt;
  }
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

Result<AwsKeys> current_aws_keys(const CancelToken& cancel_token) {
  KeyCache& cache = key_cache();
  std::unique_lock renewal(cache.renewal, std::try_to_lock);
  if (!renewal) {
    if (const auto keys = cache.usable(true)) {
      return *keys;
    }
    renewal.lock();
  }
  if (const auto keys = cache.usable(false)) {
    return *keys;
  }
  TRY(cancel_token.check());
  Result<FoundKeys> found = find_aws_keys(cancel_token);
  const std::scoped_lock lock(cache.mutex);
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
