#include "fs/s3/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "core/file.h"
#include "core/text.h"

namespace stokefs {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r")));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

// Empty if there is no such file.
Result<std::string> read_aws_file(const char* variable_name, std::string_view name) {
  std::string path = first_of({variable(variable_name), fmt::format("~/.aws/{}", name)});
  if (path.starts_with("~/")) {
    path.replace(0, 1, variable("HOME"));
  }
  auto text = read_small_file(path);
  return !text && text.error().code == Errc::not_found ? Result(std::string()) : text;
}

Result<AwsSection> read_profile(bool is_required, const std::string& name) {
  const std::string config = TRY(read_aws_file("AWS_CONFIG_FILE", "config"));
  auto configured = aws_section(config, "profile " + name);
  if (!configured && name == "default") {
    configured = aws_section(config, name);
  }
  const auto secret =
      aws_section(TRY(read_aws_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")), name);
  if (is_required && !configured && !secret) {
    return fail(Errc::not_found,
                "the AWS profile {} is in neither the config nor the credentials file",
                quote(name));
  }
  AwsSection profile = secret.value_or(AwsSection());
  profile.merge(configured.value_or(AwsSection()));
  if (auto services = aws_section(config, "services " + profile["services"])) {
    profile.merge(*services);
  }
  return profile;
}

Result<void> check(const S3Settings& settings) {
  if (!settings.endpoint.empty() && !settings.endpoint.starts_with("http://") &&
      !settings.endpoint.starts_with("https://")) {
    return fail(Errc::invalid, "the S3 endpoint {} must begin with http:// or https://",
                quote(settings.endpoint));
  }
  if (settings.access_key.empty() != settings.secret_key.empty()) {
    return fail(Errc::invalid,
                "only one of the AWS access key and secret key is set.\n"
                "Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or both in the profile.");
  }
  return {};
}

}  // namespace

std::optional<AwsSection> aws_section(std::string_view text, std::string_view name) {
  std::optional<AwsSection> section;
  bool is_inside = false;
  std::string parent;
  size_t parent_indent = 0;
  for (const std::string_view raw : split(without_byte_order_mark(text), '\n')) {
    const std::string_view line = trimmed(raw);
    const size_t equals = line.find('=');
    if (line.starts_with('[')) {
      const auto words = split(line.substr(1, line.find(']') - 1), ' ');
      is_inside = fmt::format("{}", fmt::join(words, " ")) == name;
      section = is_inside ? section.value_or(AwsSection()) : section;
      parent.clear();
    } else if (is_inside && section && equals != std::string_view::npos && !line.starts_with('#') &&
               !line.starts_with(';')) {
      std::string key = lower_case(trimmed(line.substr(0, equals)));
      const std::string_view value = trimmed(line.substr(equals + 1));
      const size_t indent = raw.find_first_not_of(" \t");
      if (!parent.empty() && indent > parent_indent) {
        key.insert(0, parent + ".");
      } else {
        parent = value.empty() ? key : "";
        parent_indent = indent;
      }
      (*section)[key] = value;
    }
  }
  return section;
}

Result<S3Settings> S3Settings::find(const std::string& endpoint) {
  const std::string chosen = first_of({variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE")});
  AwsSection profile = TRY(read_profile(!chosen.empty(), first_of({chosen, "default"})));
  S3Settings settings{
      .endpoint = first_of({endpoint, variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"),
                            profile["s3.endpoint_url"], profile["endpoint_url"]}),
      .region = first_of(
          {variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), profile["region"], "us-east-1"}),
      .access_key = variable("AWS_ACCESS_KEY_ID"),
      .secret_key = variable("AWS_SECRET_ACCESS_KEY"),
      .token = variable("AWS_SESSION_TOKEN"),
      .ca_bundle = first_of({variable("AWS_CA_BUNDLE"), profile["ca_bundle"]})};
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (settings.access_key.empty() && settings.secret_key.empty()) {
    settings.access_key = profile["aws_access_key_id"];
    settings.secret_key = profile["aws_secret_access_key"];
    settings.token = profile["aws_session_token"];
    for (const char* way : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
      if (profile.contains(way) && settings.access_key.empty()) {
        return fail(Errc::unsupported,
                    "the AWS profile gets its keys by {}, which is not supported.\n"
                    "First run: eval \"$(aws configure export-credentials --format env)\"",
                    way);
      }
    }
  }
  TRY(check(settings));
  return settings;
}

}  // namespace stokefs
