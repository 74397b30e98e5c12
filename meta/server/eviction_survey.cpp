#include "meta/server/eviction_survey.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kBlobsPerSurveyStep = 2048;
constexpr size_t kBlobsLikeOneCandidate = 4;

}  // namespace

Result<void> EvictionSurvey::count(const Id& blob) {
  const BlobRecord record = TRY(blobs_.find(blob)).value_or(BlobRecord());
  std::vector<Id>& holders = holders_[blob];
  holders.push_back(candidates_[freed_.size()]);
  if (holders.size() <= record.shares) {
    return {};
  }
  for (const Id& holder : holders) {
    frees_from_.try_emplace(holder, freed_.size());
  }
  holders_.erase(blob);
  for (const Id& store : record.stores) {
    freed_so_far_[store] += record.stored_bytes;
  }
  return {};
}

Result<void> EvictionSurvey::step() {
  for (size_t left = kBlobsPerSurveyStep; left > 0 && !is_done();) {
    const std::vector<Id> slice =
        TRY(blobs_.blobs_of(candidates_[freed_.size()], left, last_blob_));
    for (const Id& blob : slice) {
      TRY(count(blob));
      last_blob_ = blob;
    }
    if (slice.size() < left) {
      freed_.push_back(freed_so_far_);
      last_blob_ = {};
    }
    left = minus_or_zero(left, slice.size() + kBlobsLikeOneCandidate);
  }
  return {};
}

std::optional<std::vector<Id>> EvictionSurvey::victims(const IsEnough& is_enough) const {
  const auto enough = std::ranges::find_if(
      freed_, [&](const auto& freed) { return !freed.empty() && is_enough(freed); });
  if (enough == freed_.end()) {
    return is_done() ? std::optional(std::vector<Id>()) : std::nullopt;
  }
  const auto last = static_cast<size_t>(enough - freed_.begin());
  std::vector<Id> chosen = candidates_;
  std::erase_if(chosen, [&](const Id& each) {
    const auto from = frees_from_.find(each);
    return from == frees_from_.end() || from->second > last;
  });
  return chosen;
}

}  // namespace stokefs
