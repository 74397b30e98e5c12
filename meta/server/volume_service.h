// The part of the metadata service that answers for scratch volumes. Belongs to its loop.
#pragma once

#include "meta/database/syncer.h"
#include "meta/server/grant_table.h"
#include "meta/server/listener_table.h"
#include "meta/server/load_table.h"
#include "meta/server/volume_operations.h"
#include "meta/volume/directory_leases.h"
#include "transport/rpc_server.h"

namespace stokefs::scratch {

class Service {
 public:
  struct Parts {
    Database& database;
    BlobTable& blobs;
    const StoreTable& stores;
    VolumeTable& volumes;
    CopyKeeper& copies;
    Syncer& syncer;
    GrantTable& grants;
    const OwnerTable& owners;
    LoadTable& loads;
  };

  Service(EventLoop& loop, const Parts& parts, uint8_t least_replicas, Duration mount_lease);

  Result<void> load() { return sessions_.load(); }
  void serve(RpcServer& server);
  void describe(Metrics& metrics) const;
  Result<void> tick();
  Result<void> abandon_inherited_sessions() { return sessions_.abandon_inherited(); }

 private:
  // What comes of a call, besides its outcome.
  struct Sequel {
    Deadline arrived;
    bool must_be_durable = false;
    ReplyUrgency urgency = ReplyUrgency::now;
    Deadline put_off_until;  // If set, it has not been carried out.
    std::vector<InodeData> leased;
    std::vector<uint64_t> changed_before;
  };

  struct Room {
    uint64_t bytes = 0;
    bool is_in_database = false;  // For small files too.
  };

  template <class Request, class Response, class Answer>
  void answer_durably(RpcServer& server, Method<Request, Response> method, Answer answer);

  [[nodiscard]] VolumeStateData state_of(const LiveVolume& volume) const;
  Result<VolumesData> list(const VolumeRequestData& request, const Peer& peer);
  Result<VolumeData> create(const CreateRequestData& asked, const Rights& rights);
  Result<Nothing> remove(const VolumeRequestData& request, const Rights& rights);
  Result<VolumeData> join(const SessionData& session, const Rights& rights);

  // In volume_limits.cpp. A quota that the cluster's key has set is a ceiling for that name, which
  // outlasts a removal under a grant. 0 is for none.
  [[nodiscard]] Result<uint64_t> ceiling_of(const std::string& name) const;
  Result<void> set_ceiling(const std::string& name, uint64_t bytes, bool is_removed);
  Result<uint64_t> limit_quota(CreateRequestData& request, const Rights& rights) const;
  Room pool_room(const VolumeData& volume, const Rights& rights, bool is_stale);

  // In volume_authorizer.cpp.
  void guard(RpcServer& server);
  Result<void> check_join(SessionData& session, const Peer& peer);
  Result<void> check_call(const CallData& call, const Peer& peer);

  void take_call(const CallData& call, const std::shared_ptr<Exchange>& exchange, Deadline arrived);
  Result<OutcomeData> carry_out(const CallData& call, const std::shared_ptr<Exchange>& exchange,
                                Sequel& sequel);
  Result<std::string> run(const Handler& handler, const CallData& call, Member& member,
                          LiveVolume& volume, Sequel& sequel);
  bool may_find_room(const CallData& call, LiveVolume& volume, const Rights& rights,
                     Errc code) const;
  Result<void> make_mark();
  Result<void> remove_unused_temporaries();
  void tidy_soon(Duration delay);

  Parts parts_;
  uint8_t least_replicas_;
  SessionTable sessions_;
  ListenerTable listeners_;
  std::map<Id, Deadline> temporaries_;                // When each last had a session.
  std::map<std::pair<Id, uint8_t>, Room> pool_room_;  // By grant and replicas, since the tick.
  std::optional<Deadline> marked_;
  bool has_unmarked_blobs_ = false;
  bool owes_sync_ = false;
  Id last_grant_;  // That has made a call.
  Deadline contended_until_;
  DirectoryLeases leases_{Clock::now()};
  std::vector<Action> put_off_;  // The server's windows bound it.
  Timer retry_;
  Timer tidy_;
};

}  // namespace stokefs::scratch
