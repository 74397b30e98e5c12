// A real metadata service and real stores, on loopback, all on the test's own event loop.
#pragma once

#include "meta/protocol/meta_client.h"
#include "meta/protocol/volume_protocol.h"
#include "meta/server/meta_service.h"
#include "store/client/store_client.h"
#include "store/server/store_service.h"
#include "tests/support/support.h"

namespace stokefs {

struct LocalCluster {
  explicit LocalCluster(Duration upload_lease = 60s, Duration lease_of_mounts = 30s)
      : lease(upload_lease), mount_lease(lease_of_mounts) {}

  std::unique_ptr<MetaService> start_meta() {
    return must(MetaService::start(
        transports.tcp(),
        {.directory = root.path() / "meta", .lease = lease, .mount_lease = mount_lease}));
  }

  void restart_meta() {
    meta.reset();
    loop->run_for(10ms);
    meta = start_meta();
  }

  // Gives its id, once it has joined.
  Id add_store(uint64_t capacity = kGiB, std::optional<uint64_t> max_bytes_per_s = {}) {
    const Path directory = store_directory(stores.size());
    stores.push_back(must(StoreService::start(
        transports, file,
        {.directory = directory, .capacity = capacity, .max_bytes_per_s = max_bytes_per_s})));
    while (catalog().stores.size() < stores.size()) {
      loop->run_for(2ms);
    }
    blobs.set_addresses(catalog().stores);
    return must(StoreIdentity::load(directory)).store;
  }

  [[nodiscard]] Path store_directory(size_t number) const {
    return root.path() / fmt::format("store{}", number);
  }

  template <class Request, class Response>
  Result<Response> ask(Method<Request, Response> method, const Request& request,
                       const std::vector<Buffer>& payload = {}) {
    return client.ask(method, request, 10s, payload);
  }

  scratch::VolumeData create_volume(const std::string& name) {
    scratch::CreateRequestData request;
    request.volume = std::make_unique<scratch::VolumeData>();
    request.volume->name = name;
    return must(ask(scratch::kCreateVolume, request));
  }

  wire::CatalogData catalog() { return must(ask(meta_rpc::kWatch, {})); }

  Duration lease;
  Duration mount_lease;
  TempDir root;
  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  Transports transports{*loop};
  std::unique_ptr<MetaService> meta = start_meta();
  ClusterFile file = meta->cluster_file();
  std::vector<std::unique_ptr<StoreService>> stores;
  MetaClient client{transports.tcp(), file};
  StoreClient blobs{transports, client, file.credential};
};

}  // namespace stokefs
