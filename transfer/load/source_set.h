// The sources of an on-demand version, each opened when it is first read. All of it blocks.
// Thread-safe.
#pragma once

#include <mutex>

#include "meta/protocol/protocol.h"
#include "transfer/source/source.h"

namespace stokefs::loader {

class SourceSet {
 public:
  SourceSet(wire::BackingData backing, const CancelToken& cancel_token)
      : backing_(std::move(backing)),
        cancel_token_(cancel_token),
        sources_(backing_.sources.size()) {}

  // Errc::unavailable if the whole source is away. Any other error concerns this file.
  Result<Buffer> read(const wire::PlannedChunkData& chunk);

  Result<void> check_all();

 private:
  [[nodiscard]] Result<std::unique_ptr<Source>> open(uint32_t origin) const;
  Result<Source*> source(uint32_t origin);

  const wire::BackingData backing_;
  const CancelToken& cancel_token_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Source>> sources_;
};

}  // namespace stokefs::loader
