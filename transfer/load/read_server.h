// Answers readers as a store does, for blobs that the pool lacks. It has a key of its own, which
// the metadata service passes on to those who may read the version. Belongs to one event loop.
#pragma once

#include "transfer/load/fetcher.h"
#include "transport/rpc_server.h"

namespace stokefs::loader {

class ReadServer {
 public:
  ReadServer(EventLoop& loop, Fetcher& fetcher, const wire::BackingData& backing, bool encrypts);

  Result<void> listen(Transport& tcp, const std::string& host);
  [[nodiscard]] const wire::LoaderData& info() const { return info_; }

 private:
  void read(const wire::ReadRequestData& request, const std::shared_ptr<Exchange>& exchange);

  Fetcher& fetcher_;
  Id version_;
  uint32_t blobs_;
  Key key_ = Key::random();
  wire::LoaderData info_{.id = {.low = Id::random().low | 1U}, .key = key_.hex()};
  RpcServer server_;
};

}  // namespace stokefs::loader
