// Decides what goes, and when: removal, pins, expiry, and making room for a stage.
#pragma once

#include "meta/server/eviction_survey.h"
#include "meta/server/owner_table.h"
#include "meta/server/use_table.h"
#include "meta/server/version_table.h"

namespace stokefs {

class Retention {
 public:
  Retention(const BlobTable& blobs, const StoreTable& stores, VersionTable& versions,
            const OwnerTable& owners)
      : blobs_(blobs), stores_(stores), versions_(versions), owners_(owners) {}

  // Once the versions are loaded.
  void start(bool is_takeover);

  [[nodiscard]] UseTable& uses() { return uses_; }
  [[nodiscard]] const UseTable& uses() const { return uses_; }

  Result<void> remove(const wire::RemoveRequestData& request);
  Result<wire::VersionInfoData> pin(const wire::PinRequestData& request);
  Result<wire::VersionInfoData> keep(const wire::KeepRequestData& request);

  // Only at the cost of what the caller may evict.
  Result<wire::RoomData> make_room(const wire::RoomRequestData& request, const Rights& rights);

  // Whether the caller can write so much, once the deletions under way and so many more are done.
  [[nodiscard]] bool will_fit(uint64_t stored_bytes, uint8_t replicas, const Rights& rights,
                              const std::map<Id, uint64_t>& freed_bytes = {}) const;

  // Unfinished stages are not moved off a store that is retiring, so they go.
  Result<void> drop_idle_uploads();

  // For a database that proves to be an old copy, whose times of last use are too early.
  Result<void> restart_expiry();

  // Says whether a version has expired.
  Result<bool> tick();

  // Does a slice of what make_room() has left undone, and says whether there is more.
  Result<bool> catch_up();

 private:
  struct Inquiry {
    EvictionSurvey survey;
    Deadline asked;
  };

  Result<void> record_uses();
  [[nodiscard]] Result<wire::VersionInfoData> version(const Id& id) const;
  [[nodiscard]] Result<void> check_uses_known() const;
  [[nodiscard]] Result<void> check_removable(const wire::VersionInfoData& version) const;
  [[nodiscard]] std::vector<const wire::VersionInfoData*> unneeded(const Rights& rights) const;
  Result<std::vector<Id>> choose_victims(const wire::RoomRequestData& request,
                                         const Rights& rights);
  [[nodiscard]] Error no_room(const wire::RoomRequestData& request, const Rights& rights) const;
  Result<void> drop_uploads(const std::vector<Id>& uploads, std::string_view reason);

  const BlobTable& blobs_;
  const StoreTable& stores_;
  VersionTable& versions_;
  const OwnerTable& owners_;
  UseTable uses_;
  std::map<std::vector<Id>, Inquiry> inquiries_;  // By their candidates.
  Deadline uses_known_from_;
  Deadline expiry_from_;
};

}  // namespace stokefs
