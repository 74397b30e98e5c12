// This process's AWS keys, which are renewed before they expire. Thread-safe; its calls block.
#pragma once

#include "transfer/s3/signature.h"

namespace stokefs {

// Errc::unavailable if they have expired and cannot be renewed, since that may pass.
Result<AwsKeys> current_aws_keys(const CancelToken& cancel_token);

// After S3 has refused these: has the next call look for others.
void doubt_aws_keys(const AwsKeys& refused);

}  // namespace stokefs
