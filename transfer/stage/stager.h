// The steps of one attempt at a stage, from listing its sources to publishing the version.
// Made and destroyed on the cluster's loop.
#pragma once

#include "transfer/stage/file_sender.h"
#include "transfer/stage/overflow.h"
#include "transfer/stage/rendezvous.h"

namespace stokefs {

class Stager {
 public:
  Stager(Cluster& cluster, ClusterThread<>& thread, StageContext& context, Intake& intake,
         wire::UploadData upload, bool must_measure);

  // Does all but publish, on another thread than the loop's. A failure cancels the token.
  void work();

  // On the loop's thread, which it runs, once the work has ended. No signal interrupts it.
  Result<Staged> conclude();

  // It was reading archives of unknown size, and so evicted nothing.
  [[nodiscard]] bool was_on_trial() const { return is_on_trial_; }

 private:
  // The newest version when the stage began.
  struct Base {
    wire::VersionInfoData version;
    bool is_lost = false;  // In part.
    bool is_evictable = false;

    static std::optional<Base> find(const wire::CatalogData& catalog, const StageOptions& options);
  };

  // Where packed blobs go. With none, they are only counted.
  enum class Route : uint8_t { none, stores, overflow };

  void tell_own_job();
  Result<void> prepare();
  Result<void> join_parts(Tree& tree);
  [[nodiscard]] bool may_keep_base() const;
  Result<bool> is_up_to_date();
  void adopt(const wire::VersionInfoData& version, bool is_unchanged);
  Result<void> read_receipts();
  Result<uint64_t> read_receipts_of(const Id& holder, bool may_go);
  Result<void> check(Tree& tree);
  Result<void> send(Route route, SealedBlob blob, Action done);
  Result<uint64_t> pack(Route route, const std::function<Result<void>(Packer&)>& fill);
  Result<uint64_t> read_archives(std::span<const ArchiveJob* const> archives, Route route,
                                 bool lists);
  [[nodiscard]] bool can_measure() const;
  Result<bool> should_measure(std::span<const ArchiveJob* const> archives);
  Result<void> make_room(FileSender& sender, uint64_t archive_bytes);
  Result<void> plan(FileSender& sender);
  Result<void> foretell();
  Result<void> finish(Tree& tree);
  Result<void> publish(const wire::PublishRequestData& request);

  const StageOptions& options_;
  bool must_measure_;
  bool is_on_trial_ = false;
  Clients& clients_;
  ClusterThread<>& thread_;
  StageContext& context_;
  Intake& intake_;
  std::optional<Base> base_;
  Lease lease_;
  Uploader uploader_;
  Overflow overflow_;
  Rendezvous rendezvous_;
  Ledger ledger_;
  std::vector<Id> lenders_;  // Whose blobs it counts on, without holding them.
  uint64_t stored_bytes_ = 0;
  std::vector<wire::BackingData> backing_;  // One, if any blob is planned.
  std::optional<wire::PublishRequestData> request_;
  Staged staged_;
};

}  // namespace stokefs
