// Carries one upload out: reads planned blobs on threads, and sends them and the index, with a
// bounded amount in flight. Its calls run the cluster's loop, which must not run once it is gone.
#pragma once

#include <set>

#include "core/signals.h"
#include "core/work_pool.h"
#include "fs/client/cluster.h"
#include "fs/client/progress.h"
#include "fs/stage/packer.h"

namespace stokefs {

class Uploader final : public PackSink {
 public:
  // From here on a stop signal fails the upload, in place of ending the process.
  Uploader(Cluster& cluster, wire::UploadData upload, uint64_t data_bytes, Duration timeout,
           Progress& progress);

  Result<void> begin();
  Result<void> add_blob(BlobPlan plan) override;
  Result<void> add_segment(const Buffer& segment) override;

  // Waits until all is durable on the stores, then publishes.
  Result<wire::PublishedData> publish(wire::PublishRequestData request);

  // Gives the blobs' room back, if the metadata service answers soon.
  void abort();

  [[nodiscard]] uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Copy {
    bool is_written = false;
    std::optional<Error> error;
    bool is_reported = false;  // The service has been asked for another store in its place.
  };

  // A blob is sent once it has been both read and placed, and placed again if a store fails it.
  struct Outgoing {
    BlobPlan plan;
    Buffer sealed;  // Empty until it is read.
    std::vector<Id> stores;
    bool is_being_placed = false;
    std::map<Id, Copy> copies;  // That have been sent.
  };
  using SharedBlob = std::shared_ptr<Outgoing>;

  template <class Predicate>
  Result<void> wait_until(const Predicate& ready);

  // Records a failure, and says whether the upload goes on.
  template <class T>
  bool survives(const Result<T>& outcome);

  void renew_later();
  void wish(const SharedBlob& blob);
  void allocate();
  Result<void> place(const std::vector<SharedBlob>& blobs, const wire::PlacementsData& placements);
  void advance(const SharedBlob& blob);
  void send(const SharedBlob& blob, const Id& store);
  bool is_stalled(const Outgoing& blob, const Id& store);
  void watch_for_stalls();
  [[nodiscard]] Deadline deadline() const { return Clock::now() + timeout_; }

  Cluster& cluster_;
  wire::UploadData upload_;
  uint64_t data_bytes_;
  Duration timeout_;
  Progress& progress_;
  StopSignal stop_;

  Id owner_;  // Empty until the upload has begun.
  Duration renewal_interval_{};
  std::optional<Error> failure_;
  std::vector<SharedBlob> unplaced_;
  bool allocating_ = false;
  std::set<SharedBlob> open_blobs_;
  uint64_t blob_count_ = 0;
  size_t open_segments_ = 0;
  uint32_t next_segment_ = 0;
  uint64_t bytes_sent_ = 0;
  bool publishing_ = false;

  Timer renewal_;
  Timer stall_watch_;
  WorkPool readers_;
};

}  // namespace stokefs
