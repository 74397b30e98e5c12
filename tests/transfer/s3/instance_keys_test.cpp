#include <microhttpd.h>
#include <netinet/in.h>

#include "tests/support/support.h"
#include "transfer/s3/key_sources.h"

namespace stokefs {
namespace {

// An EC2 instance's metadata service on loopback, which insists on a token.
class InstanceMock {
 public:
  explicit InstanceMock(bool has_role) : has_role_(has_role) {
    sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    daemon_.reset(MHD_start_daemon(MHD_USE_INTERNAL_POLLING_THREAD, 0, nullptr, nullptr, answer,
                                   this, MHD_OPTION_SOCK_ADDR, &loopback, MHD_OPTION_END));
    REQUIRE(daemon_);
  }

  [[nodiscard]] std::string url() const {
    return fmt::format("http://127.0.0.1:{}/",
                       MHD_get_daemon_info(daemon_.get(), MHD_DAEMON_INFO_BIND_PORT)->port);
  }

 private:
  [[nodiscard]] std::string body_for(std::string_view method, std::string_view path,
                                     const char* token) const {
    if (method == "PUT" && path == "/latest/api/token") {
      return "ticket";
    }
    if (token == nullptr || std::string_view(token) != "ticket" || !has_role_) {
      return "";
    }
    if (path == "/latest/meta-data/iam/security-credentials/trainer") {
      return R"({"AccessKeyId": "A", "SecretAccessKey": "S", "Token": "T",
                 "Expiration": "2030-01-01T01:00:00.250+01:00"})";
    }
    return path == "/latest/meta-data/iam/security-credentials/" ? "trainer\n" : "";
  }

  static MHD_Result answer(void* self, MHD_Connection* connection, const char* path,
                           const char* method, const char* /*version*/, const char* /*upload*/,
                           size_t* /*upload_size*/, void** /*state*/) {
    std::string body = static_cast<InstanceMock*>(self)->body_for(
        method, path,
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "x-aws-ec2-metadata-token"));
    MHD_Response* response =
        MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_MUST_COPY);
    const MHD_Result queued = MHD_queue_response(connection, body.empty() ? 404 : 200, response);
    MHD_destroy_response(response);
    return queued;
  }

  bool has_role_;
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> daemon_{nullptr, MHD_stop_daemon};
};

}  // namespace

TEST_CASE("an instance's keys are those of its role, if it has one") {
  setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  const CancelToken cancel_token;
  HttpClient http("", cancel_token);
  CHECK(must(instance_keys(http, InstanceMock(true).url())) ==
        AwsKeys{.access_key = "A", .secret_key = "S", .token = "T", .expires_unix_s = 1893456000});
  CHECK(must(instance_keys(http, InstanceMock(false).url())) == AwsKeys());
}

}  // namespace stokefs
