#include "transfer/s3/settings.h"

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

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

// Empty if there is no such file.
Result<std::string> read_aws_file(const char* variable_name, std::string_view name) {
  std::string path = first_of({aws_variable(variable_name), fmt::format("~/.aws/{}", name)});
  if (path.starts_with("~/")) {
    path.replace(0, 1, aws_variable("HOME"));
  }
  auto text = read_small_file(path);
  return !text && text.error().code == Errc::not_found ? Result(std::string()) : text;
}

std::string without_final_slash(std::string url) {
  return url.erase(url.find_last_not_of('/') + 1);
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

std::string aws_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

std::string aws_host(std::string_view service, std::string_view region) {
  return fmt::format("{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

Result<AwsProfile> AwsProfile::chosen() {
  const std::string name =
      first_of({aws_variable("AWS_PROFILE"), aws_variable("AWS_DEFAULT_PROFILE")});
  return read(first_of({name, "default"}), !name.empty());
}

Result<AwsProfile> AwsProfile::read(const std::string& name, bool is_required) {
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
  AwsProfile profile;
  profile.name_ = name;
  profile.values_ = secret.value_or(AwsSection());
  profile.values_.merge(configured.value_or(AwsSection()));
  if (auto services = aws_section(config, "services " + profile.get("services"))) {
    profile.values_.merge(*services);
  }
  return profile;
}

std::string AwsProfile::get(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

std::string AwsProfile::get(const char* variable, std::string_view key) const {
  return first_of({aws_variable(variable), get(key)});
}

std::string AwsProfile::endpoint(std::string_view service, const char* variable) const {
  return without_final_slash(
      first_of({aws_variable(variable), aws_variable("AWS_ENDPOINT_URL"),
                get(fmt::format("{}.endpoint_url", service)), get("endpoint_url")}));
}

std::string AwsProfile::region() const {
  return first_of({aws_variable("AWS_REGION"), get("AWS_DEFAULT_REGION", "region"), "us-east-1"});
}

Result<S3Settings> S3Settings::find(const std::string& endpoint) {
  const AwsProfile profile = TRY(AwsProfile::chosen());
  S3Settings settings{.endpoint = first_of({without_final_slash(endpoint),
                                            profile.endpoint("s3", "AWS_ENDPOINT_URL_S3")}),
                      .region = profile.region(),
                      .ca_bundle = profile.get("AWS_CA_BUNDLE", "ca_bundle")};
  if (!settings.endpoint.empty() && !settings.endpoint.starts_with("http://") &&
      !settings.endpoint.starts_with("https://")) {
    return fail(Errc::invalid, "the S3 endpoint {} must begin with http:// or https://",
                quote(settings.endpoint));
  }
  const std::string style = profile.get("s3.addressing_style");
  if (style == "path") {
    settings.addressing = Addressing::path;
  } else if (style == "virtual") {
    settings.addressing = Addressing::host;
  } else if (!style.empty() && style != "auto") {
    return fail(Errc::invalid,
                "the AWS profile's addressing_style is {}, not auto, path or virtual",
                quote(style));
  }
  return settings;
}

std::string S3Settings::bucket_url(const std::string& bucket, std::string_view in_region) const {
  std::string url = endpoint.empty() ? "https://" + aws_host("s3", in_region) : endpoint;
  // AWS's certificate does not cover a bucket with a dot.
  const bool suits_host = endpoint.empty() && bucket.find_first_of("._") == std::string::npos;
  const size_t host = url.find("//") + 2;
  // A numeric address has no names below it.
  const size_t after_digits = url.find_first_not_of("0123456789.:", host);
  const bool is_numeric =
      after_digits == std::string::npos || url[after_digits] == '/' || url[host] == '[';
  if ((addressing == Addressing::host && !is_numeric) ||
      (addressing == Addressing::automatic && suits_host)) {
    return url.insert(host, bucket + ".");
  }
  return url + "/" + bucket;
}

}  // namespace stokefs
