// What the metadata service answers to each request, but for those about volumes.
#pragma once

#include "meta/server/meta_state.h"

namespace stokefs {

// Each adds handlers to the server, which must not outlive the state.
void serve_datasets(RpcServer& server, MetaState& state);  // Reading, keeping and removing them.
void serve_stages(RpcServer& server, MetaState& state);
void serve_stores(RpcServer& server, MetaState& state);
void serve_loads(RpcServer& server, MetaState& state);
void serve_tenants(RpcServer& server, MetaState& state);

inline Result<wire::EmptyData> empty_reply(const Result<void>& outcome) {
  TRY(Result<void>(outcome));
  return wire::EmptyData();
}

inline Result<void> check_blob_count(size_t blobs) {
  if (blobs > meta_rpc::kMaxBlobsPerRequest) {
    return fail(Errc::invalid, "a request may name at most {} blobs",
                meta_rpc::kMaxBlobsPerRequest);
  }
  return {};
}

// handler(const Request&, const Rights&) returns a Result<Response>.
template <class Request, class Response, class Handler>
void answer_by_rights(RpcServer& server, const GrantTable& grants, Method<Request, Response> method,
                      Handler handler) {
  server.handle(
      method, [&grants, handler](const Request& request, const Buffer&, const auto& exchange) {
        const auto rights = grants.rights_of(exchange->peer().grant);
        exchange->template reply<Response>(rights ? Result<Response>(handler(request, **rights))
                                                  : rights.error());
      });
}

// Whoever writes such blobs has several on their way.
constexpr uint32_t kLeastBulkBytes = 2 * kMiB;

inline ReplyUrgency urgency_of(const wire::AllocateRequestData& request) {
  const bool is_bulk = std::ranges::all_of(
      request.blobs, [](const auto& wish) { return wish.length >= kLeastBulkBytes; });
  return is_bulk ? ReplyUrgency::soon : ReplyUrgency::now;
}

// For what its caller goes on to count on, and would not send again after a power cut.
template <class Response>
void reply_when_durable(Syncer& syncer, const std::shared_ptr<Exchange>& exchange,
                        Result<Response> response) {
  syncer.when_durable([exchange, response = std::move(response)](const Result<void>& synced) {
    exchange->reply(synced ? response : synced.error());
  });
}

}  // namespace stokefs
