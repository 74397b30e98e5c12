#include "transfer/s3/key_sources.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "core/file.h"
#include "core/program.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kKeyServicePatience = 10s;
constexpr Duration kKeyProgramPatience = 60s;
constexpr Duration kInstancePatience = 1s;  // Most machines have no such service.
constexpr size_t kMaxRolesInChain = 8;

// As "2026-01-31T12:00:00.5Z", or with an offset. 0 if it is neither.
std::time_t parse_expiry(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) {
    return 0;
  }
  tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return timegm(&parts) - zone.tm_gmtoff;
}

Result<AwsKeys> checked_keys(AwsKeys keys, std::string_view place) {
  if (keys.access_key.empty() || keys.secret_key.empty()) {
    return fail(Errc::invalid, "{} has given no AccessKeyId and SecretAccessKey", place);
  }
  return keys;
}

Result<AwsKeys> keys_in_json(const std::string& text, std::string_view place) {
  const auto json = nlohmann::json::parse(without_byte_order_mark(text), nullptr, false);
  const auto field = [&](const char* name) {
    const auto found = json.find(name);
    return found != json.end() && found->is_string() ? found->get<std::string>() : "";
  };
  return checked_keys({.access_key = field("AccessKeyId"),
                       .secret_key = field("SecretAccessKey"),
                       .token = field(json.contains("Token") ? "Token" : "SessionToken"),
                       .expires_unix_s = parse_expiry(field("Expiration"))},
                      place);
}

Result<AwsKeys> written_keys(AwsKeys keys) {
  if (keys.access_key.empty() != keys.secret_key.empty()) {
    return fail(Errc::invalid,
                "only one of the AWS access key and secret key is set.\n"
                "Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or both in the profile.");
  }
  return keys;
}

Result<AwsKeys> variable_keys() {
  return written_keys({.access_key = aws_variable("AWS_ACCESS_KEY_ID"),
                       .secret_key = aws_variable("AWS_SECRET_ACCESS_KEY"),
                       .token = aws_variable("AWS_SESSION_TOKEN")});
}

Result<AwsKeys> file_keys(const AwsProfile& profile) {
  return written_keys({.access_key = profile.get("aws_access_key_id"),
                       .secret_key = profile.get("aws_secret_access_key"),
                       .token = profile.get("aws_session_token")});
}

Result<std::string> read_token(const std::string& file) {
  const std::string text = TRY(read_small_file(file));
  return text.substr(0, text.find_last_not_of(" \r\n") + 1);
}

Error refusal_by(std::string_view place, long status, std::string_view reason) {
  return fail(status >= 500 || status == 429 ? Errc::unavailable : Errc::denied,
              "{} has answered {}: {}", place, status, quote(reason.substr(0, 300)));
}

Result<AwsKeys> fetch_keys(HttpClient& http, const HttpRequest& request, std::string_view place) {
  const HttpResponse response = TRY(http.perform(request));
  if (response.status != 200) {
    return refusal_by(place, response.status, response.body);
  }
  return keys_in_json(response.body, place);
}

// Without TLS, the token would be open to anyone on the way.
bool is_safe_for_container(const HttpRequest& request) {
  const std::string_view authority = request.authority();
  const std::string_view host = authority.starts_with('[')
                                    ? authority.substr(0, authority.find(']') + 1)
                                    : authority.substr(0, authority.find(':'));
  constexpr std::array kLocal{"localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                              "[fd00:ec2::23]"};
  return request.origin.starts_with("https:") || std::ranges::count(kLocal, host) > 0 ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

class KeyFinder {
 public:
  KeyFinder(AwsProfile chosen, const CancelToken& cancel_token)
      : chosen_(std::move(chosen)),
        cancel_token_(cancel_token),
        http_(chosen_.get("AWS_CA_BUNDLE", "ca_bundle"), cancel_token) {}

  Result<FoundKeys> find() {
    if (AwsKeys keys = TRY(variable_keys()); !keys.access_key.empty()) {
      return FoundKeys{keys, true};
    }
    const std::string token_file = aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    if (!token_file.empty() && chosen_.get("role_arn").empty()) {
      return FoundKeys{TRY(web_identity_keys(chosen_, aws_variable("AWS_ROLE_ARN"), token_file))};
    }
    if (AwsKeys keys = TRY(profile_keys(chosen_, 0)); !keys.access_key.empty()) {
      return FoundKeys{keys, keys == TRY(file_keys(chosen_))};
    }
    AwsKeys keys = TRY(container_keys());
    if (keys.access_key.empty()) {
      keys = TRY(own_instance_keys());
    }
    keys.is_ambient = true;
    return FoundKeys{keys};
  }

 private:
  Result<AwsKeys> profile_keys(const AwsProfile& profile, size_t depth) {
    AwsKeys written = TRY(file_keys(profile));
    if (depth > 0 && !written.access_key.empty()) {
      return written;  // So a profile can be its own source.
    }
    // These need a person, and the CLI keeps what that person has last got.
    for (const char* way : {"sso_session", "sso_start_url", "login_session", "mfa_serial"}) {
      if (!profile.get(way).empty() &&
          (written.access_key.empty() || !profile.get("role_arn").empty())) {
        return program_keys({"aws", "configure", "export-credentials", "--format", "process",
                             "--profile=" + profile.name()},
                            fmt::format("the AWS CLI, which a profile with {} needs,", way));
      }
    }
    if (const std::string role = profile.get("role_arn"); !role.empty()) {
      const std::string token_file = profile.get("web_identity_token_file");
      return token_file.empty() ? role_keys(profile, depth)
                                : web_identity_keys(profile, role, token_file);
    }
    const std::string command = profile.get("credential_process");
    if (written.access_key.empty() && !command.empty()) {
      return program_keys({"sh", "-c", command}, "the AWS profile's credential_process");
    }
    return written;
  }

  Result<AwsKeys> program_keys(const Words& words, std::string_view place) {
    const Result<std::string> printed =
        output_of_program(words, kKeyProgramPatience, cancel_token_);
    if (!printed) {
      return fail(Errc::denied, "{} has failed: {}", place, printed.error().message);
    }
    return keys_in_json(*printed, place);
  }

  Result<AwsKeys> source_keys(const AwsProfile& profile, size_t depth) {
    if (const std::string name = profile.get("source_profile"); !name.empty()) {
      if (depth >= kMaxRolesInChain) {
        return fail(Errc::invalid, "the source_profile of the AWS profile {} leads in a loop",
                    quote(profile.name()));
      }
      return profile_keys(TRY(AwsProfile::read(name)), depth + 1);
    }
    const std::string source = profile.get("credential_source");
    if (source == "Environment") {
      return variable_keys();
    }
    if (source == "EcsContainer") {
      return container_keys();
    }
    return source == "Ec2InstanceMetadata" ? own_instance_keys() : AwsKeys();
  }

  Result<AwsKeys> role_keys(const AwsProfile& profile, size_t depth) {
    const AwsKeys source = TRY(source_keys(profile, depth));
    if (source.access_key.empty()) {
      return fail(Errc::invalid,
                  "the AWS profile {} has a role_arn, and no source_profile or credential_source "
                  "that gives keys",
                  quote(profile.name()));
    }
    return ask_sts(
        profile, "AssumeRole",
        {{"RoleArn", profile.get("role_arn")}, {"ExternalId", profile.get("external_id")}}, source);
  }

  Result<AwsKeys> web_identity_keys(const AwsProfile& profile, const std::string& role,
                                    const std::string& token_file) {
    return ask_sts(profile, "AssumeRoleWithWebIdentity",
                   {{"RoleArn", role}, {"WebIdentityToken", TRY(read_token(token_file))}}, {});
  }

  Result<AwsKeys> ask_sts(const AwsProfile& profile, const std::string& action,
                          std::map<std::string, std::string> form, const AwsKeys& signer) {
    const std::string session = profile.get("AWS_ROLE_SESSION_NAME", "role_session_name");
    form.insert({{"Action", action},
                 {"Version", "2011-06-15"},
                 {"RoleSessionName", session.empty() ? "stokefs" : session},
                 {"DurationSeconds", profile.get("duration_seconds")}});
    std::erase_if(form, [](const auto& each) { return each.second.empty(); });
    const std::string body = encoded_query(form);
    const std::string region = chosen_.region();
    const std::string endpoint = chosen_.endpoint("sts", "AWS_ENDPOINT_URL_STS");
    HttpRequest request{.method = "POST",
                        .headers = {"Content-Type: application/x-www-form-urlencoded"},
                        .body = bytes_of(body),
                        .connect_time = kKeyServicePatience,
                        .silence = kKeyServicePatience};
    TRY(request.set_url(endpoint.empty() ? "https://" + aws_host("sts", region) : endpoint));
    sign(request, signer, {region, "sts"});
    const HttpResponse response = TRY(http_.perform(request));
    pugi::xml_document document;
    document.load_buffer(response.body.data(), response.body.size());
    const std::string place = fmt::format("STS, asked for the role {},", quote(form["RoleArn"]));
    if (response.status != 200) {
      const pugi::xml_node details = document.document_element().child("Error");
      Error error = refusal_by(place, response.status, details.child_value("Message"));
      const std::string_view code = details.child_value("Code");
      if (code == "Throttling" || code == "IDPCommunicationError") {  // These have status 400.
        error.code = Errc::unavailable;
      }
      return error;
    }
    const pugi::xml_node keys =
        document.document_element().child((action + "Result").c_str()).child("Credentials");
    return checked_keys({.access_key = keys.child_value("AccessKeyId"),
                         .secret_key = keys.child_value("SecretAccessKey"),
                         .token = keys.child_value("SessionToken"),
                         .expires_unix_s = parse_expiry(keys.child_value("Expiration"))},
                        place);
  }

  Result<AwsKeys> container_keys() {
    const std::string relative = aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const std::string url = relative.empty() ? aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                                             : "http://169.254.170.2" + relative;
    if (url.empty()) {
      return AwsKeys();
    }
    HttpRequest request{
        .connect_time = kKeyServicePatience, .silence = kKeyServicePatience, .avoids_proxy = true};
    TRY(request.set_url(url));
    if (!is_safe_for_container(request)) {
      return fail(Errc::invalid, "a container's keys may come from {} only over https",
                  request.authority());
    }
    const std::string file = aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const std::string token =
        file.empty() ? aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") : TRY(read_token(file));
    if (!token.empty()) {
      request.headers.push_back("Authorization: " + token);
    }
    return fetch_keys(http_, request, "the container's service for AWS keys");
  }

  Result<AwsKeys> own_instance_keys() {
    if (lower_case(aws_variable("AWS_EC2_METADATA_DISABLED")) == "true") {
      return AwsKeys();
    }
    std::string endpoint =
        chosen_.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
    if (endpoint.empty()) {
      const std::string mode = chosen_.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                           "ec2_metadata_service_endpoint_mode");
      endpoint = lower_case(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    }
    return instance_keys(http_, endpoint);
  }

  AwsProfile chosen_;
  const CancelToken& cancel_token_;
  HttpClient http_;
};

}  // namespace

Result<AwsKeys> instance_keys(HttpClient& http, const std::string& endpoint) {
  HttpRequest request{.method = "PUT",
                      .headers = {"x-aws-ec2-metadata-token-ttl-seconds: 60"},
                      .connect_time = kInstancePatience,
                      .silence = kInstancePatience,
                      .avoids_proxy = true};
  TRY(request.set_url(endpoint));
  request.path = "/latest/api/token";
  const Result<HttpResponse> token = http.perform(request);
  request.method = "GET";
  request.headers.clear();
  if (token && token->status == 200) {  // Else it may be of the older kind, which has no tokens.
    request.headers.push_back("x-aws-ec2-metadata-token: " + token->body);
  }
  request.path = "/latest/meta-data/iam/security-credentials/";
  const Result<HttpResponse> role = http.perform(request);
  if (!role || role->status != 200) {
    return AwsKeys();
  }
  request.path += percent_encoded(role->body.substr(0, role->body.find_first_of("\r\n")), false);
  return fetch_keys(http, request, "the instance's metadata service");
}

Result<FoundKeys> find_aws_keys(const CancelToken& cancel_token) {
  return KeyFinder(TRY(AwsProfile::chosen()), cancel_token).find();
}

}  // namespace stokefs
