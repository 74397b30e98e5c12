// HTTP requests over connections that are kept open. Thread-safe; its calls block, and end early
// once its CancelToken is cancelled.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/cancel_token.h"

namespace stokefs {

struct HttpRequest {
  const char* method = "GET";
  std::string origin;  // The scheme and the host, and the port unless it is the scheme's.
  std::string path;    // Encoded, as is the query, whose names are in order.
  std::string query;
  std::vector<std::string> headers;
  Bytes body;
  MutableBytes into;  // If it is not empty, takes the body of a success.
  Duration connect_time{};
  Duration silence{};     // That it bears once it is connected.
  Duration whole_time{};  // 0 for no limit.
  bool avoids_proxy = false;
  std::string certificate_file;  // These two are the client's own, if it has any.
  std::string key_file;

  // Sets the origin, the path and the query.
  Result<void> set_url(const std::string& url);
  [[nodiscard]] std::string_view authority() const {
    return std::string_view(origin).substr(origin.find("//") + 2);
  }
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // By name in lower case.
  std::string body;
  size_t received_bytes = 0;  // For `into`, which they may exceed.
};

class HttpClient {
 public:
  HttpClient(std::string ca_bundle, const CancelToken& cancel_token);

  // Any status is a response. Errc::unavailable for a failure that may pass.
  Result<HttpResponse> perform(const HttpRequest& request);

  [[nodiscard]] bool has_been_answered() const { return has_been_answered_; }

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();
  void configure(void* handle, const HttpRequest& request) const;

  std::string ca_bundle_;
  const CancelToken& cancel_token_;
  std::atomic<bool> has_been_answered_ = false;
  std::mutex mutex_;
  std::vector<Handle> idle_;  // Each keeps its connection open.
};

// As signing requires: all but letters, digits and "-._~", and slashes if asked.
std::string percent_encoded(std::string_view text, bool keep_slashes);
std::string encoded_query(const std::map<std::string, std::string>& values);

}  // namespace stokefs
