// Reads and writes blobs on the stores of a cluster. Every byte that it gives has been checked.
// Belongs to one event loop. Its callers bound how much work they have waiting.
#pragma once

#include <array>
#include <map>

#include "meta/protocol.h"
#include "store/blob.h"
#include "store/protocol.h"
#include "transport/rpc_client.h"

namespace stokefs {

// Bulk transfers have a connection of their own, so that no reader waits behind them.
enum class Lane : uint8_t { demand, bulk };

struct BlobRange {
  Id store;
  Id blob;
  uint32_t offset = 0;
  uint32_t length = 0;
};

class StoreClient {
 public:
  StoreClient(Transport& transport, const Key& key) : transport_(transport), key_(key) {}

  // Calls to a store wait until it has an address.
  void set_addresses(const std::vector<wire::StoreInfoData>& stores);

  // Gives the bytes of all the ranges, joined, or fails as a whole. No range may be empty or longer
  // than a blob. Ranges on one store travel together.
  void read(std::vector<BlobRange> ranges, Lane lane, Deadline deadline, Callback<Buffer> done);

  void write(const Id& store, const BlobHeader& header, const Buffer& sealed, Deadline deadline,
             Callback<void> done);

  // Reads a byte of any blob. Gives false if the store answers that it has none.
  void probe(const Id& store, Deadline deadline, Callback<bool> done);

  // File data received so far.
  [[nodiscard]] uint64_t bytes_fetched() const { return bytes_fetched_; }

 private:
  struct Store {
    std::string address;
    std::array<std::unique_ptr<RpcClient>, 2> lanes;
  };
  struct PendingRead;

  RpcClient& connection(const Id& store, Lane lane);
  void request(const std::shared_ptr<PendingRead>& read, std::vector<size_t> members, Lane lane,
               Deadline deadline);
  Result<void> take(PendingRead& read, const std::vector<size_t>& members,
                    const Reply<wire::ReadReplyData>& reply);

  Transport& transport_;
  Key key_;
  std::map<Id, Store> stores_;
  uint64_t bytes_fetched_ = 0;
};

}  // namespace stokefs
