// Where an S3 service is, from the AWS variables and profile files.
#pragma once

#include <map>
#include <string>

#include "core/result.h"

namespace stokefs {

// One section of an AWS config or credentials file, if it has that. Nested settings come as
// "s3.endpoint_url".
using AwsSection = std::map<std::string, std::string, std::less<>>;
std::optional<AwsSection> aws_section(std::string_view text, std::string_view name);

// Trimmed; empty if it is not set.
std::string aws_variable(const char* name);

// What both files say of one profile.
class AwsProfile {
 public:
  static Result<AwsProfile> chosen();
  static Result<AwsProfile> read(const std::string& name, bool is_required = true);

  [[nodiscard]] const std::string& name() const { return name_; }

  // Empty if it is not set.
  [[nodiscard]] std::string get(std::string_view key) const;

  // The variable's value, or else the profile's.
  [[nodiscard]] std::string get(const char* variable, std::string_view key) const;

  // Of "s3" or "sts", with no final slash; empty for AWS itself.
  [[nodiscard]] std::string endpoint(std::string_view service, const char* variable) const;
  [[nodiscard]] std::string region() const;

 private:
  std::string name_;
  AwsSection values_;
};

// "s3.eu-north-1.amazonaws.com"
std::string aws_host(std::string_view service, std::string_view region);

struct S3Settings {
  enum class Addressing : uint8_t { automatic, path, host };

  std::string endpoint;  // With a scheme and no final slash; empty for AWS itself.
  std::string region;
  Addressing addressing = Addressing::automatic;
  std::string ca_bundle;

  // `endpoint`, unless it is empty, overrides what the environment says.
  static Result<S3Settings> find(const std::string& endpoint);

  [[nodiscard]] std::string bucket_url(const std::string& bucket, std::string_view in_region) const;
};

}  // namespace stokefs
