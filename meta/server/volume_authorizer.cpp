// Holds the requests about volumes to what their senders' grants allow.
#include "meta/server/authorizer.h"

#include <algorithm>

#include "meta/server/volume_service.h"

namespace stokefs::scratch {
namespace {

Result<bool> only_reads(const CallData& call) {
  if (call.operation == kOpen.code) {
    return !TRY(decode<OpenRequestData>(call.body)).truncates;
  }
  if (call.operation == kLock.code) {
    const auto request = TRY(decode<LockRequestData>(call.body));
    return request.only_tests || request.kind == LockKind::none || request.kind == LockKind::shared;
  }
  if (call.operation == kCommit.code) {  // As for an fsync.
    const auto request = TRY(decode<CommitRequestData>(call.body));
    return request.extents.empty() && !request.flushes && !request.syncs && request.basis == 0;
  }
  constexpr std::array kReading{kRenew.code,      kLeave.code,     kDescribe.code, kStat.code,
                                kList.code,       kGetXattr.code,  kGetPath.code,  kMap.code,
                                kDoubtLocks.code, kGetMirrors.code};
  return std::ranges::count(kReading, call.operation) > 0;
}

Error foreign_session() {
  return fail(Errc::denied, "the session belongs to another grant");
}

}  // namespace

void Service::guard(RpcServer& server) {
  const GrantTable& grants = parts_.grants;
  server.permit(kListVolumes, [&grants](const auto& request, const Peer& peer) -> Result<void> {
    const Rights& rights = *TRY(grants.rights_of(peer.grant));
    return request.name.empty() ? Result<void>() : rights.check_read(request.name);
  });
  server.permit(kCreateVolume, [&grants](const auto& request, const Peer& peer) -> Result<void> {
    return TRY(grants.rights_of(peer.grant))
        ->check_write(request.volume ? request.volume->name : "");
  });
  server.permit(kRemoveVolume, [this](const auto& request, const Peer& peer) -> Result<void> {
    const Rights& rights = *TRY(parts_.grants.rights_of(peer.grant));
    const auto volume = parts_.volumes.find(request.id);
    return volume ? rights.check_write((*volume)->record.name) : Result<void>();
  });
  const auto check = [this](const ListenerData& request, const Peer& peer) -> Result<void> {
    const Rights& rights = *TRY(parts_.grants.rights_of(peer.grant));
    return rights.check_write(TRY(parts_.volumes.find(request.volume))->record.name);
  };
  server.permit(kListen, check);
  server.permit(kAnnounce, check);
  server.permit(kJoin, std::bind_front(&Service::check_join, this));
  server.permit(kCall, std::bind_front(&Service::check_call, this));
}

Result<void> Service::check_join(SessionData& session, const Peer& peer) {
  const Rights& rights = *TRY(parts_.grants.rights_of(peer.grant));
  const std::string& name = TRY(parts_.volumes.find(session.volume))->record.name;
  TRY(session.role == Role::drainer ? rights.check_write(name) : rights.check_read(name));
  session.grant = peer.grant;
  for (const Id& id : {session.id, session.previous}) {
    if (const auto member = sessions_.find(id); member && (*member)->record.grant != peer.grant) {
      return foreign_session();
    }
  }
  const bool is_known = TRY(parts_.database.get(key_of(Table::session, session.id))).has_value();
  return is_known ? Result<void>() : check_id_is_free(parts_.database, session.id);
}

Result<void> Service::check_call(const CallData& call, const Peer& peer) {
  const Rights& rights = *TRY(parts_.grants.rights_of(peer.grant));
  const auto member = sessions_.find(call.session);
  if (!member) {
    return {};
  }
  if ((*member)->record.grant != peer.grant) {
    return foreign_session();
  }
  const std::string& name = TRY(parts_.volumes.find((*member)->record.volume))->record.name;
  return rights.may_write(name) || TRY(only_reads(call)) ? Result<void>()
                                                         : rights.check_write(name);
}

}  // namespace stokefs::scratch
