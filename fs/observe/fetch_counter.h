// Adds what one worker fetches from the stores and its peers to the counters of its mount.
#pragma once

#include "client/peer/peers.h"
#include "fs/observe/counters.h"

namespace stokefs {

class FetchCounter {
 public:
  // `peers` may be null.
  void update(MountCounters& counters, const StoreClient& stores, const peer::Peers* peers) {
    const BlobReader::Counts before = std::exchange(stores_, stores.counts());
    counters.bytes_fetched += stores_.bytes - before.bytes;
    counters.rdma_bytes_fetched += stores_.rdma_bytes - before.rdma_bytes;
    counters.hedged_reads += stores_.hedges - before.hedges;
    counters.failed_over_reads += stores_.failovers - before.failovers;
    if (peers != nullptr) {
      update(counters, peers->counts());
    }
  }

 private:
  void update(MountCounters& counters, const peer::Counts& now) {
    const peer::Counts before = std::exchange(peers_, now);
    counters.peers = now.peers;
    counters.peer_bytes_fetched += now.fetched.bytes - before.fetched.bytes;
    counters.peer_rdma_bytes_fetched += now.fetched.rdma_bytes - before.fetched.rdma_bytes;
    counters.peer_failures += now.fetched.failures - before.fetched.failures;
    counters.peer_index_bytes_fetched += now.index_bytes - before.index_bytes;
    counters.peer_bytes_served += now.served_bytes - before.served_bytes;
  }

  BlobReader::Counts stores_;
  peer::Counts peers_;
};

}  // namespace stokefs
