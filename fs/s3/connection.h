// Makes signed requests of one bucket, and repeats those that may go better later.
// Thread-safe; its calls block, and end early once the halt is raised.
#pragma once

#include <memory>
#include <vector>

#include "core/halt.h"
#include "fs/s3/settings.h"

namespace stokefs {

struct S3Request {
  std::string key;                           // Empty for the bucket.
  std::map<std::string, std::string> query;  // Not encoded.
  std::vector<std::string> headers;
  const char* method = "GET";
  Bytes body;            // The service checks it against its hash.
  MutableBytes into;     // If it is not empty, takes the body of a success.
  bool is_slow = false;  // The service may be silent for minutes.
};

struct S3Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // By name in lower case.
  std::string body;
  size_t received_bytes = 0;  // For `into`, which they may exceed.
};

class S3Connection {
 public:
  S3Connection(S3Settings settings, std::string bucket, Duration patience, const Halt& halt);

  // Any status but a success is an error: Errc::conflict for 412, denied, not_found, unsupported,
  // or unavailable once it has run out of patience.
  Result<S3Response> perform(const S3Request& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Result<S3Response> attempt(const S3Request& request);
  [[nodiscard]] std::string service_url(const std::string& region) const;
  void configure(void* handle, const std::string& region) const;
  Error refusal(S3Response& response, const std::string& region);

  S3Settings settings_;
  std::string bucket_;
  Duration patience_;
  const Halt& halt_;
  std::atomic<bool> has_answered_ = false;

  std::mutex mutex_;
  std::string region_;
  std::vector<Handle> idle_;  // Each keeps its connection open.
};

// As signing requires: all but letters, digits and "-._~", and slashes if asked.
std::string percent_encoded(std::string_view text, bool keep_slashes);

}  // namespace stokefs
