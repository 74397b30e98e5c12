// Where an S3 service is and how to sign for it, from the AWS variables and profile files.
#pragma once

#include <map>
#include <string>

#include "core/result.h"

namespace stokefs {

struct S3Settings {
  std::string endpoint;  // With a scheme and no final slash; empty for AWS itself.
  std::string region;
  std::string access_key;  // Empty for unsigned requests.
  std::string secret_key;
  std::string token;
  std::string ca_bundle;

  // `endpoint`, unless it is empty, overrides what the environment says.
  static Result<S3Settings> find(const std::string& endpoint);
};

// One section of an AWS config or credentials file, if it has that. Nested settings come as
// "s3.endpoint_url".
using AwsSection = std::map<std::string, std::string, std::less<>>;
std::optional<AwsSection> aws_section(std::string_view text, std::string_view name);

}  // namespace stokefs
