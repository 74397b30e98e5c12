// Takes a request for blocks to where they should come from: up a tree, then to the peer whose disk
// keeps them, then to the stores. Whatever fails is passed over, so every error that it gives is
// the stores'. Belongs to its clients' loop. A callback may run inside the call.
#pragma once

#include "client/disk_cache/local_cache.h"
#include "client/peer/link_table.h"
#include "client/peer/relay_cache.h"
#include "client/peer/roster.h"
#include "client/peer/server.h"
#include "client/peer/verifier.h"

namespace stokefs::peer {

class Router {
 public:
  struct Counts {
    uint64_t bytes = 0;  // File data received from peers, and checked.
    uint64_t rdma_bytes = 0;
    uint64_t failures = 0;  // Requests that a peer has failed or refused.
  };

  // The cache may be null.
  Router(Clients& clients, Roster& roster, LinkTable& links, RelayCache& relay, Verifier& verifier,
         LocalCache* cache)
      : clients_(clients),
        roster_(roster),
        links_(links),
        relay_(relay),
        verifier_(verifier),
        cache_(cache) {}

  // As a BlobSource, for the mount's own readers.
  void read(const Id& scope, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
            Callback<Buffer> done);

  // For a peer.
  void serve(const wire::BlocksRequestData& request, Deadline deadline,
             const Callback<Server::Blocks>& done);

  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  struct Request {
    Id scope;
    BlobRange blocks;
    Lane lane{};
    Deadline deadline;
    std::shared_ptr<bool> was_shared = std::make_shared<bool>();
  };

  void read_one(const Request& request, const BlobRange& wanted, bool takes_tree,
                const Callback<Buffer>& done);
  void through_tree(const Request& request, bool is_own, const Callback<std::vector<Buffer>>& done);

  // Each gives sealed blocks, and passes on to the next what it cannot do.
  void from_parent(const Request& request, const Callback<Buffer>& done);
  void from_owner(const Request& request, const Callback<Buffer>& done);
  void from_own_disk(const Request& request, const Callback<Buffer>& done);
  void from_stores(const Request& request, const Callback<Buffer>& done);

  void probe(const Request& request, Deadline asked, const Callback<void>& done);
  void ask(Link& link, const Membership& membership, const Request& request, bool is_for_owner,
           const Callback<Buffer>& done);

  Clients& clients_;
  Roster& roster_;
  LinkTable& links_;
  RelayCache& relay_;
  Verifier& verifier_;
  LocalCache* cache_;
  Counts counts_;
  Lifetime lifetime_;
};

}  // namespace stokefs::peer
