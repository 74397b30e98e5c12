// Lets readers of large files go past the page cache: by how it answers opens, and by telling the
// intercepting library where the stores have a file's bytes. Belongs to the cluster's loop.
#pragma once

#include "client/intercept/protocol.h"
#include "fs/dataset/open_versions.h"
#include "fs/dataset/planner.h"

namespace stokefs {

class BypassHandler {
 public:
  struct Options {
    bool opens_direct = false;
    std::optional<Id> cluster;  // As the library names it. Without it, the library is refused.
  };

  BypassHandler(SharedState& shared, OpenVersions& versions, const Planner& planner,
                StoreClient& stores, peer::Peers* peers, Options options)
      : shared_(shared),
        versions_(versions),
        planner_(planner),
        stores_(stores),
        peers_(peers),
        options_(options) {
    shared.may_bypass_cache = options.opens_direct || options.cluster;
  }

  // Gives FileAccess::unasked once the kernel is to open files by itself. It never fails: a file
  // that cannot be read says so at its first read.
  void open(uint64_t inode, int flags, pid_t thread, const Callback<FileAccess>& done);

  void on_read(OpenVersion& version, const Node& file, const BypassPolicy::Read& read);

  void locate(uint64_t inode, FileAccess access, const intercept::Question& question,
              const Callback<intercept::Answer>& done);

 private:
  using Decide = std::function<void(OpenVersion*, const Node*)>;

  void with_large_file(uint64_t inode, const Decide& decide);
  intercept::Answer extents_of(uint64_t inode, const Node& file, uint64_t offset, uint64_t length);
  const wire::StoreInfoData* choose_store(const BlobRange& range);

  SharedState& shared_;
  OpenVersions& versions_;
  const Planner& planner_;
  StoreClient& stores_;
  peer::Peers* peers_;  // May be null.
  Options options_;
  OpenAllowance opens_;
  unsigned needless_opens_ = 0;
  StreamDetector streams_;
  Lifetime lifetime_;
};

}  // namespace stokefs
