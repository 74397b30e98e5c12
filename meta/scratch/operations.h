// What each operation of protocol.h does to a draft.
#pragma once

#include "meta/copy_keeper.h"
#include "meta/scratch/session_table.h"

namespace stokefs::scratch {

struct Context {
  const CallData& call;
  Member& session;
  LiveVolume& volume;
  Draft& draft;
  Database& database;
  BlobTable& blobs;
  CopyKeeper& copies;
  bool may_write;
};

struct Handler {
  Effect effect;
  bool is_for_drainers;
  std::function<Result<std::string>(Context&)> run;  // Gives the reply's body.
};

// Null for an unknown code, and for kLeave, which needs no draft.
const Handler* handler_of(uint16_t operation);

}  // namespace stokefs::scratch
