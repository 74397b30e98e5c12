// A store's side of its heartbeats: joins the cluster, says how the store is, passes its reports
// on, and deletes what it is told to. Belongs to the store's loop.
#pragma once

#include "meta/protocol/meta_client.h"
#include "store/server/blob_files.h"
#include "store/server/identity.h"

namespace stokefs {

class Membership {
 public:
  struct Hooks {
    std::function<Result<wire::HeartbeatData>()> describe;  // An error ends the store.
    Action on_joined;                                       // The first time.

    // For each time that the service has found the store down, or has restarted.
    std::function<void(Action done)> take_inventory;
    std::function<void(const wire::TaskData&)> on_task;
    std::function<void(const Id& revision)> on_access;
  };

  Membership(EventLoop& loop, MetaClient& meta, BlobFiles& files, Path directory,
             const StoreIdentity& identity);

  void start(uint16_t port, Hooks hooks);
  void report(wire::CopyReportData report);

  // An error unless the metadata service has answered the last heartbeat.
  Result<void> health() const;

  // Set once the store should stop.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

 private:
  void beat();
  void hurry();
  Result<void> obey(const wire::OrdersData& orders);
  void keep_mark(const Id& mark);
  void delete_blobs(const std::vector<Id>& doomed, const std::vector<Id>& may_return);
  void report_trouble(const Error& error);

  MetaClient& meta_;
  BlobFiles& files_;
  Path directory_;
  StoreIdentity identity_;
  Hooks hooks_;

  std::string address_;
  bool joined_ = false;
  Id term_;  // The latest that it has had orders from.
  Id visit_;
  Id inventoried_;
  std::string trouble_;  // The last that was logged.
  std::optional<Error> failure_;
  bool deleting_ = false;
  std::vector<Id> deleted_;                   // Not yet reported.
  std::deque<wire::CopyReportData> reports_;  // Not yet answered.
  Timer next_beat_;
  WorkPool saver_;
  Lifetime lifetime_;
};

}  // namespace stokefs
