// What each operation of volume_protocol.h does to a transaction.
#pragma once

#include "meta/server/copy_keeper.h"
#include "meta/server/owner_table.h"
#include "meta/volume/session_table.h"
#include "transport/rpc_server.h"

namespace stokefs::scratch {

struct Context {
  const CallData& call;
  Member& session;
  LiveVolume& volume;
  Transaction& txn;
  Database& database;
  BlobTable& blobs;
  CopyKeeper& copies;
  SessionTable& sessions;
  const OwnerTable& owners;
  const Rights& rights;
  bool is_contended;                         // Another grant has made a call just now.
  ReplyUrgency urgency = ReplyUrgency::now;  // As for its Exchange.

  [[nodiscard]] DrainCoordinator::Present present() const {
    return {database, volume.record, volume.unclosed};
  }
};

struct Handler {
  Effect effect;
  bool is_for_drainers;
  std::function<Result<std::string>(Context&)> run;  // Gives the reply's body.
};

using Handlers = std::map<uint16_t, Handler>;

// run(Context&, Request) gives a Result<Response>; a Result<void> will do for Nothing.
template <class Request, class Response, class Run>
void add_handler(Handlers& handlers, Operation<Request, Response> operation, Run run) {
  handlers[operation.code] = {operation.effect, operation.code >= kBeginRound.code,
                              [run](Context& at) -> Result<std::string> {
                                const Request request = TRY(decode<Request>(at.call.body));
                                if constexpr (std::is_same_v<Response, Nothing>) {
                                  TRY(Result<void>(run(at, request)));
                                  return encode(Nothing());
                                } else {
                                  return encode(TRY(Result<Response>(run(at, request))));
                                }
                              }};
}

// In drain_operations.cpp.
void add_drain_handlers(Handlers& handlers);

// Null for an unknown code, and for kLeave, which needs no transaction.
const Handler* handler_of(uint16_t operation);

}  // namespace stokefs::scratch
