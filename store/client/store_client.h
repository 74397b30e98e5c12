// Reads and writes blobs on the stores of a cluster. Every byte that it gives has been checked.
// Belongs to one event loop. Its callers bound how much work they have waiting.
#pragma once

#include <map>

#include "store/client/blob_reader.h"
#include "store/protocol/blob.h"

namespace stokefs {

class StoreClient {
 public:
  StoreClient(Transports& transports, MetaClient& meta, Credential credential);

  // Of all the cluster's stores. Calls to one wait until it has an address.
  void set_addresses(const std::vector<wire::StoreInfoData>& stores);

  // As BlobReader::read.
  void read(std::vector<BlobRange> ranges, Lane lane, Deadline deadline, Callback<Buffer> done,
            const SharedProofs& proofs = nullptr);

  void write(const Id& store, const BlobHeader& header, const std::vector<Buffer>& sealed,
             Deadline deadline, Callback<void> done);

  // Succeeds if the store finds its whole copy sound, and is not about to drop it.
  void check(const Id& store, const Id& blob, Deadline deadline, Callback<void> done);

  // Reads a byte of any blob. Gives false if the store answers that it has none.
  void probe(const Id& store, Deadline deadline, Callback<bool> done);

  StoreLink& link(const Id& store);

  // For a list that does not come from the metadata service.
  void drop_unknown(std::vector<Id>& stores) const {
    std::erase_if(stores, [this](const Id& store) { return !links_.contains(store); });
  }

  // What carries data to and from the stores that are up: "tcp", "rdma" or "rdma+tcp".
  std::string_view transport();

  // The speed of the stores that are up, as a multiple of the slowest one's. To keep them all busy
  // takes so many times as much in flight as one store needs.
  [[nodiscard]] uint64_t breadth() const { return breadth_; }

  [[nodiscard]] const BlobReader::Counts& counts() const { return reader_.counts(); }

 private:
  void read_around_holes(const std::vector<BlobRange>& ranges, Lane lane, Deadline deadline,
                         Callback<Buffer> done, const SharedProofs& proofs);

  Transports& transports_;
  Credential credential_;
  std::map<Id, StoreLink> links_;
  uint64_t breadth_ = 1;
  BlobReader reader_;
  Lifetime lifetime_;
};

}  // namespace stokefs
