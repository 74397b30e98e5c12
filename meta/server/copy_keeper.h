// Keeps the record of copies in step with what the stores really have, and each blob at its number
// of copies: places them, takes the stores' reports and inventories, and retires stores.
// Belongs to one event loop.
#pragma once

#include "meta/server/allowance.h"
#include "meta/server/meta_options.h"
#include "meta/server/rebalancer.h"
#include "meta/server/survey.h"

namespace stokefs {

class CopyKeeper {
 public:
  CopyKeeper(EventLoop& loop, const Database& database, BlobTable& blobs, StoreTable& stores,
             VersionTable& versions, const scratch::VolumeTable& volumes,
             const MetaOptions& options);

  // Gives the stores that each blob is to be written to. `model` has what their records share. A
  // volume's blob gets fewer copies than it should have, if there are too few stores in service.
  // Reservations that do not all fit get an empty answer.
  Result<wire::PlacementsData> allocate(const wire::AllocateRequestData& request,
                                        const BlobRecord& model, const Allowance& allowance);

  // For a blob that has become a part of a volume's file.
  void on_adoption(const BlobRecord& record);

  // Gives the store's tasks.
  Result<std::vector<wire::TaskData>> hear(const Id& store,
                                           std::span<const wire::CopyReportData> reports);

  [[nodiscard]] Result<wire::InventoryReplyData> compare(
      const wire::InventoryData& inventory) const;
  Result<wire::OrphansData> collect(const wire::OrphansData& orphans);

  // An obstacle counts if a survey that began after `since` met it. Nothing remains only once the
  // versions' health shows the outcome.
  Result<wire::RetirementData> retirement(const Id& store, Deadline since);

  [[nodiscard]] std::vector<wire::HealthData> ailing() const;
  [[nodiscard]] bool has_surveyed() const { return survey_.findings().begun != Deadline(); }

  [[nodiscard]] const Rebalancer& rebalancer() const { return rebalancer_; }

  void on_stores_changed() {
    survey_.request();
    rebalancer_.on_stores_changed();
  }
  void on_publication() { survey_.on_publication(); }
  Result<void> tick();

  // Errc::damaged if a part of the version is lost, and Errc::unavailable until that is known.
  Result<void> check_whole(const Id& version);

 private:
  // Those with the same payer, replicas and limit. They run out of room together, so none of them
  // goes on reserving while another waits.
  using Writers = std::tuple<Id, uint8_t, uint64_t>;

  Result<wire::PlacementsData> place(std::span<const wire::BlobWishData> wishes,
                                     const BlobRecord& model, const Allowance& allowance);
  [[nodiscard]] uint64_t reservable_bytes(const BlobRecord& model,
                                          const Allowance& allowance) const;
  bool fill(BlobRecord& record, Standings& standings);
  Result<void> take(const Id& store, const wire::CopyReportData& report, const Id& replaced);

  const Database& database_;
  BlobTable& blobs_;
  StoreTable& stores_;
  VersionTable& versions_;
  Rota rota_;
  RepairQueue repairs_;
  Survey survey_;
  Rebalancer rebalancer_;
  std::map<Id, Deadline> emptied_;  // When each retiring store was first seen to be empty.
  std::map<Writers, Deadline> reserved_until_;
  bool records_changed_ = false;  // Since the last tick.
};

}  // namespace stokefs
