// The methods of a store. requests.fbs describes their messages.
#pragma once

#include "store/protocol/requests_generated.h"
#include "transport/method.h"

namespace stokefs::store_rpc {

constexpr Method<wire::PutRequestData, wire::EmptyData> kPut{64};  // Durable once answered.
constexpr Method<wire::ReadRequestData, wire::ReadReplyData> kRead{65, true};
constexpr Method<wire::SampleRequestData, wire::SampleData> kSample{66};
constexpr Method<wire::CheckRequestData, wire::EmptyData> kCheck{67};
constexpr Method<wire::SampleRequestData, wire::ActivityData> kActivity{68};

constexpr size_t kMaxRangesPerRead = 256;
constexpr size_t kMaxBlocksPerRead = 4096;

}  // namespace stokefs::store_rpc
