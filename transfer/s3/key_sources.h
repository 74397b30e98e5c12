// The places that AWS keys come from, in the order of the AWS CLI. docs/staging.md lists them.
// All of it blocks.
#pragma once

#include "transfer/s3/settings.h"
#include "transfer/s3/signature.h"

namespace stokefs {

struct FoundKeys {
  AwsKeys keys;
  bool is_cheap_to_find = false;  // They are in a variable or a file.
};

// The keys are empty if no place has any. Errc::unavailable for a failure that may pass.
Result<FoundKeys> find_aws_keys(const CancelToken& cancel_token);

// From an EC2 instance's metadata service at that URL. Empty if none answers, or it has no role.
Result<AwsKeys> instance_keys(HttpClient& http, const std::string& endpoint);

}  // namespace stokefs
