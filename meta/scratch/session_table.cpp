#include "meta/scratch/session_table.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/scratch/changes.h"
#include "meta/scratch/locks.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxSessions = 16384;
constexpr size_t kMaxHostBytes = 255;

Error lapsed() {
  return fail(Errc::lapsed, "the lease on the volume has lapsed");
}

}  // namespace

void Member::hear(const CallData& call) {
  silence = {};
  for (const uint64_t inode : call.closed) {
    if (const auto held = open.find(inode); held != open.end() && held->second < call.settled) {
      open.erase(held);
    }
  }
}

void Member::hold_only(std::span<const uint64_t> inodes, const CallData& call) {
  std::erase_if(open, [&](const auto& each) { return each.second < call.settled; });
  for (const uint64_t inode : inodes) {
    hold(inode, call.serial);
  }
  knows_open = true;
}

Result<void> SessionTable::load() {
  return database_.scan(
      key_of(Table::session), [this](std::string_view, const std::string& value) -> Result<void> {
        const SessionData record = TRY(decode<SessionData>(value));
        members_[record.id] = {.record = record, .knows_open = false, .is_inherited = true};
        return {};
      });
}

Result<void> SessionTable::join(const SessionData& session) {
  if (members_.contains(session.id) || TRY(database_.get(key_of(Table::ended, session.id)))) {
    TRY(find(session.id));
    return {};
  }
  if (session.id.empty() || session.has_ended || session.role > Role::MAX ||
      session.host.size() > kMaxHostBytes) {
    return fail(Errc::invalid, "a session is malformed");
  }
  TRY(end(session.previous));
  for (const Member* other : members_of(session.volume)) {
    if (session.role == Role::drainer && other->record.role == Role::drainer) {
      return fail(Errc::busy, "process {} on {} holds its drain", other->record.pid,
                  other->record.host);
    }
  }
  if (members_.size() >= kMaxSessions) {
    return fail(Errc::unavailable, "volumes already have {} clients", kMaxSessions);
  }
  Batch batch;
  batch.put(key_of(Table::session, session.id), encode(session));
  TRY(database_.write(batch, Durability::lazy));
  members_[session.id].record = session;
  return {};
}

Result<Member*> SessionTable::find(const Id& session) {
  const auto found = members_.find(session);
  if (found == members_.end() || found->second.record.has_ended) {
    return lapsed();
  }
  return &found->second;
}

std::vector<const Member*> SessionTable::members_of(const Id& volume) const {
  std::vector<const Member*> found;
  for (const auto& [id, member] : members_) {
    if (member.record.volume == volume && !member.record.has_ended) {
      found.push_back(&member);
    }
  }
  return found;
}

bool SessionTable::is_held(const Id& volume, uint64_t inode) const {
  return std::ranges::any_of(members_, [&](const auto& each) {
    const Member& member = each.second;
    return member.record.volume == volume && member.record.role == Role::mount &&
           !member.record.has_ended && (!member.knows_open || member.open.contains(inode));
  });
}

Result<Member::Slot*> SessionTable::slot(Member& member, uint16_t number) const {
  if (number >= kSlots) {
    return fail(Errc::invalid, "a session has {} slots", kSlots);
  }
  if (!member.slots.contains(number)) {
    auto stored = TRY(database_.find<OutcomeData>(key_of(Table::outcome, member.record.id, number)))
                      .value_or(OutcomeData());
    member.slots[number] = {stored.serial, std::move(stored.body)};
  }
  return &member.slots[number];
}

Result<void> SessionTable::end(const Id& session) {
  const auto member = find(session);
  if (!member) {
    return {};
  }
  SessionData record = (*member)->record;
  record.has_ended = true;
  Batch batch;
  batch.put(key_of(Table::session, session), encode(record));
  if (const auto volume = volumes_.find(record.volume)) {
    TRY(settle(**volume, session, std::move(batch)));
    if (record.role == Role::drainer) {
      (*volume)->desk.drop_round();
    }
  } else {
    TRY(database_.write(batch, Durability::lazy));
  }
  (*member)->record = record;
  return {};
}

Result<void> SessionTable::settle(LiveVolume& volume, const Id& session, Batch more) {
  Draft draft = volumes_.draft(volume);
  draft.session = session;
  TRY(drop_all_locks(draft));
  std::vector<uint64_t> closed;
  TRY(draft.each(draft.key(Part::unclosed), [&](const Draft::Record& file) -> Result<void> {
    const uint64_t inode = number_in(file.rest);
    if (TRY(Changes(draft).part(inode, Parting::abandoned, volume.desk.awaits(inode)))) {
      closed.push_back(inode);
    }
    return {};
  }));
  TRY(volumes_.apply(draft, std::move(more)));
  for (const uint64_t inode : closed) {
    TRY(volume.desk.hear_of(inode, draft));
  }
  return {};
}

Result<void> SessionTable::clear_away(const Id& session, BlobTable::Fate fate) {
  BlobTable::Edit edit;
  std::vector<std::pair<Id, Id>> references;
  for (const Id& blob : TRY(blobs_.blobs_of(session))) {
    references.emplace_back(session, blob);
  }
  TRY(blobs_.unshare(edit, std::move(references), fate));
  TRY(database_.scan(key_of(Table::outcome, session),
                     [&](std::string_view key, const std::string&) -> Result<void> {
                       edit.batch.erase(std::string(key));
                       return {};
                     }));
  edit.batch.erase(key_of(Table::session, session));
  if (fate == BlobTable::Fate::deleted) {
    edit.batch.put(key_of(Table::ended, session), "");
  }
  return blobs_.commit(std::move(edit), Durability::lazy);
}

Result<void> SessionTable::tick(bool has_heard_all_stores) {
  for (auto place = members_.begin(); place != members_.end();) {
    auto& [id, member] = *place;
    const SessionData& record = member.record;
    member.silence += meta_rpc::kTick;
    if (!record.has_ended &&
        member.silence > (record.role == Role::drainer ? kDrainerLease : mount_lease_)) {
      log::warning("the lease of process {} on {} has lapsed", record.pid, record.host);
      TRY(end(id));
    }
    // Until then a store may yet show that this database is an old copy.
    if (record.has_ended && (!member.is_inherited || has_heard_all_stores)) {
      TRY(clear_away(id, BlobTable::Fate::deleted));
      place = members_.erase(place);
    } else {
      ++place;
    }
  }
  return {};
}

Result<void> SessionTable::abandon_inherited() {
  for (auto place = members_.begin(); place != members_.end();) {
    if (place->second.is_inherited) {
      TRY(end(place->first));
      TRY(clear_away(place->first, BlobTable::Fate::left_on_stores));
      place = members_.erase(place);
    } else {
      ++place;
    }
  }
  return database_.sync();
}

}  // namespace stokefs::scratch
