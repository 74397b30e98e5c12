// The versions that a mount has been asked about, found by inode number, and queries of their
// indexes. Belongs to the cluster's loop.
#pragma once

#include "client/peer/source_chain.h"
#include "client/read/file_reader.h"
#include "client/use_reporter.h"
#include "core/log.h"
#include "fs/dataset/inode.h"
#include "fs/dataset/top_level.h"
#include "fs/fuse/shared_state.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {

using SharedVersion = std::shared_ptr<OpenVersion>;

class OpenVersions {
 public:
  OpenVersions(MetaClient& meta, peer::SourceChain& sources, SharedState& shared,
               const TopLevel& top, SegmentCache& segments, UseReporter& use, Duration timeout)
      : meta_(meta),
        sources_(sources),
        shared_(shared),
        top_(top),
        segments_(segments),
        use_(use),
        timeout_(timeout) {}

  // The version that has the inode. This counts as a use of it.
  Result<SharedVersion> open(uint64_t inode);

  // Calls done with what ask(view, the inode's node) returns. Neither is called once the
  // SegmentCache has gone, which the file system destroys along with all that queries it.
  template <class T, class Ask>
  void query(uint64_t inode, Ask ask, Callback<T> done) {
    const auto dataset = open(inode);
    if (!dataset) {
      done(dataset.error());
      return;
    }
    const auto& index = (*dataset)->index;
    index->query([position = Inode::from(inode).position, ask = std::move(ask)](
                     IndexView& view) -> Result<T> { return ask(view, TRY(view.at(position))); },
                 deadline(),
                 [index, done = std::move(done)](Result<T> outcome) {
                   if (!outcome && outcome.error().code != Errc::stale) {
                     log::error("cannot read the index of {}: {}", label_of(index->version()),
                                outcome.error().message);
                   }
                   done(std::move(outcome));
                 });
  }

  // To be called now and then, with the room in the page cache.
  void refresh(uint64_t room_bytes);

  // In the page cache, as last heard.
  [[nodiscard]] uint64_t room_bytes() const { return room_bytes_; }

  // Whether any version that is listed or open is too large for that.
  [[nodiscard]] bool any_exceeds_memory() const;

  // Closes those that the top level no longer has, and gives their ids.
  std::vector<Id> close_removed();

  // For a request that begins now.
  [[nodiscard]] Deadline deadline() const { return Clock::now() + timeout_; }

 private:
  MetaClient& meta_;
  peer::SourceChain& sources_;
  SharedState& shared_;
  const TopLevel& top_;
  SegmentCache& segments_;
  UseReporter& use_;
  Duration timeout_;
  uint64_t room_bytes_ = 0;
  std::map<uint32_t, SharedVersion> by_slot_;
};

}  // namespace stokefs
