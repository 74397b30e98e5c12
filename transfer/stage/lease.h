// A stage's upload at the metadata service, from its beginning to its publication or end.
// Made and destroyed on the loop's thread.
#pragma once

#include <memory_resource>
#include <set>

#include "client/cluster_thread.h"
#include "transfer/stage/context.h"

namespace stokefs {

class Lease {
 public:
  Lease(Clients& clients, ClusterThread<>& thread, StageContext& context, wire::UploadData upload,
        bool may_evict)
      : meta_(clients.meta()),
        thread_(thread),
        context_(context),
        upload_(std::move(upload)),
        may_evict_(may_evict),
        report_{.version = upload_.id},
        renewal_(clients.loop()) {}

  [[nodiscard]] const wire::UploadData& upload() const { return upload_; }

  // These are for other threads than the loop's. Beginning again does nothing.
  Result<void> begin();
  void report(wire::UploadReportData report);
  Result<void> release(std::span<const Id> blobs);
  Result<void> release_all_but(const std::pmr::set<Id>& kept);
  Result<wire::RoomData> make_room(wire::RoomRequestData request);
  Result<wire::RoomData> ask_for_room(uint64_t stored_bytes);
  Result<bool> is_tight(uint64_t stored_bytes);  // They need more than the free room.
  void spare(std::vector<Id> holders);           // From making room.

  // For any thread.
  void set_may_evict(bool may_evict) { may_evict_ = may_evict; }

  // And these are for the loop's.
  [[nodiscard]] const Id& owner() const { return owner_; }
  void make_room(wire::RoomRequestData request, Callback<wire::RoomData> done);
  [[nodiscard]] const std::vector<std::string>& evicted() const { return evicted_; }
  Result<wire::PublishedData> publish(const wire::PublishRequestData& request);

  // If the service does not hear this soon, the lease lapses.
  void end(bool park, std::string reason = {});

 private:
  void renew();

  MetaClient& meta_;
  ClusterThread<>& thread_;
  StageContext& context_;
  const wire::UploadData upload_;
  std::atomic<bool> may_evict_;
  std::atomic<bool> has_begun_ = false;
  Id owner_;
  wire::UploadReportData report_;
  Duration interval_{};
  bool is_ending_ = false;
  std::vector<Id> spared_;
  std::vector<std::string> evicted_;
  Timer renewal_;
  Lifetime lifetime_;
};

}  // namespace stokefs
