// Works out, a slice at a time, what dropping the first few of some versions would free.
#pragma once

#include <optional>

#include "meta/database/blob_table.h"

namespace stokefs {

class EvictionSurvey {
 public:
  using IsEnough = std::function<bool(const std::map<Id, uint64_t>& freed_bytes_by_store)>;

  EvictionSurvey(const BlobTable& blobs, std::vector<Id> candidates)
      : blobs_(blobs), candidates_(std::move(candidates)) {}

  [[nodiscard]] bool is_done() const { return freed_.size() == candidates_.size(); }
  Result<void> step();

  // The fewest that are enough, but for those that would free nothing for being shared. Empty if
  // all are not enough, and none if that is not yet known.
  [[nodiscard]] std::optional<std::vector<Id>> victims(const IsEnough& is_enough) const;

 private:
  Result<void> count(const Id& blob);

  const BlobTable& blobs_;
  std::vector<Id> candidates_;
  std::vector<std::map<Id, uint64_t>> freed_;  // With each candidate that is done and all before.
  std::map<Id, size_t> frees_from_;  // A candidate frees something once the one at this place goes.

  // Of the candidate under way.
  Id last_blob_;
  std::map<Id, uint64_t> freed_so_far_;
  std::map<Id, std::vector<Id>> holders_;  // Of blobs that others still share.
};

}  // namespace stokefs
