// Makes signed requests of one bucket, and repeats those that may go better later.
// Thread-safe; its calls block, and end early once its CancelToken is cancelled.
#pragma once

#include "transfer/s3/settings.h"
#include "transfer/s3/signature.h"

namespace stokefs {

struct S3Request {
  std::string key;                           // Empty for the bucket.
  std::map<std::string, std::string> query;  // Not encoded.
  std::vector<std::string> headers;
  const char* method = "GET";
  Bytes body;            // The service checks it against its hash.
  MutableBytes into;     // If it is not empty, takes the body of a success.
  bool is_slow = false;  // The service may be silent for minutes, and then fail under status 200.
};

class S3Connection {
 public:
  S3Connection(S3Settings settings, std::string bucket, Duration patience,
               const CancelToken& cancel_token);

  // Any status but a success is an error: Errc::conflict for 412, denied, not_found, unsupported,
  // or unavailable once it has run out of patience or its keys have expired.
  Result<HttpResponse> perform(const S3Request& request);

 private:
  Result<HttpResponse> attempt(const S3Request& request);
  Result<HttpResponse> send(const S3Request& request, const AwsKeys& keys);
  Error refusal(HttpResponse& response, const std::string& region, const AwsKeys& keys);

  S3Settings settings_;
  std::string bucket_;
  Duration patience_;
  const CancelToken& cancel_token_;
  HttpClient http_;
  std::atomic<bool> has_succeeded_ = false;
  std::atomic<bool> is_public_ = false;  // To read, it refuses the machine's keys and needs none.

  std::mutex mutex_;
  std::string region_;
};

}  // namespace stokefs
