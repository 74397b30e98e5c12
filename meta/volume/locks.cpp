#include "meta/volume/locks.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "meta/protocol/lmdb.h"
#include "meta/volume/directory_tree.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxLocksPerFile = 16384;

bool has_same_holder(const LockData& left, const LockData& right) {
  return left.is_flock == right.is_flock && left.session == right.session &&
         left.owner == right.owner;
}

bool is_in_the_way(const LockData& held, const LockData& wanted) {
  return wanted.kind != LockKind::none && held.is_flock == wanted.is_flock &&
         !has_same_holder(held, wanted) && held.first <= wanted.last && wanted.first <= held.last &&
         (held.kind == LockKind::exclusive || wanted.kind == LockKind::exclusive);
}

// One that is sure to stay comes first, since that spares the caller a wait.
const LockData* rival_of(const LockData& wanted, const std::vector<LockData>& locks) {
  const LockData* rival = nullptr;
  for (const LockData& held : locks) {
    if (is_in_the_way(held, wanted) && (rival == nullptr || rival->outlasted < rival->closed)) {
      rival = &held;
    }
  }
  return rival;
}

// The holder's own locks give way, or join the new one if they are of its kind and touch it.
std::vector<LockData> with(const std::vector<LockData>& locks, LockData wanted) {
  std::vector<LockData> after;
  const LockData asked = wanted;
  for (const LockData& held : locks) {
    if (!has_same_holder(held, asked) || held.first > asked.last + 1 ||
        asked.first > held.last + 1) {
      after.push_back(held);
    } else if (held.kind == asked.kind) {
      wanted.first = std::min(wanted.first, held.first);
      wanted.last = std::max(wanted.last, held.last);
    } else {
      if (held.first < asked.first) {
        after.emplace_back(held).last = std::min(held.last, asked.first - 1);
      }
      if (held.last > asked.last) {
        after.emplace_back(held).first = std::max(held.first, asked.last + 1);
      }
    }
  }
  if (wanted.kind != LockKind::none) {
    after.push_back(wanted);
  }
  return after;
}

// One of its names, or nothing.
Result<std::string> name_of(const Transaction& txn, uint64_t inode) {
  const auto name = TRY(txn.next(txn.key(Part::name, inode)));
  return name ? name->rest.substr(sizeof(uint64_t)) : "";
}

// A mapping is no memory that nodes share, so SQLite's WAL index is for one at a time. Told that
// another node is setting it up, SQLite waits, and then fails the statement.
Result<std::optional<LockData>> rival_for_wal_index(const Transaction& txn, uint64_t inode,
                                                    const LockData& wanted,
                                                    const std::vector<LockData>& locks) {
  const auto is_elsewhere = [&](const LockData& held) {
    return held.session != wanted.session && !held.is_flock && held.first <= kWalIndexLockByte &&
           kWalIndexLockByte <= held.last;
  };
  const auto held = std::ranges::find_if(locks, is_elsewhere);
  if (wanted.kind == LockKind::none || wanted.is_flock || wanted.first != kWalIndexLockByte ||
      held == locks.end()) {
    return {std::nullopt};
  }
  if (!TRY(name_of(txn, inode)).ends_with("-shm")) {
    return {std::nullopt};
  }
  LockData rival = *held;
  rival.kind = LockKind::exclusive;
  return {rival};
}

// So is LMDB's lock file. LMDB would wait without limit, and then take the file as it finds it, so
// it is refused in place of that.
Result<std::optional<LockData>> rival_for_lmdb(const Transaction& txn, uint64_t inode,
                                               const LockData& wanted,
                                               const std::vector<LockData>& locks) {
  const auto is_of_a_user = [](const LockData& lock) {
    return is_on_first_byte(lock) && lock.kind == LockKind::shared;
  };
  const auto held = std::ranges::find_if(locks, [&](const LockData& each) {
    return each.session != wanted.session && is_of_a_user(each);
  });
  if (!is_of_a_user(wanted) || held == locks.end()) {
    return {std::nullopt};
  }
  return lmdb_data_of(TRY(name_of(txn, inode))) ? std::optional(*held) : std::nullopt;
}

Result<std::optional<LockData>> find_rival(const Transaction& txn, uint64_t inode,
                                           const LockData& wanted,
                                           const std::vector<LockData>& locks) {
  if (const auto elsewhere = TRY(rival_for_wal_index(txn, inode, wanted, locks))) {
    return elsewhere;
  }
  if (const LockData* rival = rival_of(wanted, locks)) {
    return {*rival};
  }
  return rival_for_lmdb(txn, inode, wanted, locks);
}

void store(Transaction& txn, const std::string& key, std::vector<LockData> locks) {
  locks.empty() ? txn.erase(key) : txn.put(key, encode(LocksData{.locks = std::move(locks)}));
}

}  // namespace

Result<LockReplyData> lock(Transaction& txn, const LockRequestData& request,
                           const std::function<bool(const Id& session)>& has_lapsed) {
  LockData wanted{.kind = request.kind,
                  .is_flock = request.is_flock,
                  .first = request.first,
                  .last = std::min(request.last, kMaxSize),
                  .session = txn.session,
                  .owner = request.owner,
                  .pid = request.pid};
  if (wanted.first > wanted.last) {
    return fail(Errc::invalid, "the range of a lock is empty");
  }
  const std::string key = txn.key(Part::locks, request.inode);
  std::vector<LockData> locks = TRY(txn.find<LocksData>(key)).value_or(LocksData()).locks;
  std::optional<LockData> rival = TRY(find_rival(txn, request.inode, wanted, locks));
  while (rival && has_lapsed(rival->session)) {
    std::erase_if(locks, [&](const LockData& held) { return held.session == rival->session; });
    store(txn, key, locks);
    rival = TRY(find_rival(txn, request.inode, wanted, locks));
  }
  if (rival && rival->kind == LockKind::shared && wanted.kind == LockKind::shared) {
    return fail(Errc::no_lock, "another node has open the LMDB database whose lock file is {}",
                quote(TRY(DirectoryTree(txn).path_of(request.inode)).value_or("")));
  }
  LockReplyData reply;
  if (rival) {
    reply.locks = {*rival};
    // Two that turn a shared flock into an exclusive one must not wait for each other.
    wanted.kind = LockKind::none;
  } else if (wanted.kind != LockKind::none && (request.inode & kLockOnlyBit) == 0) {
    reply.inodes = {TRY(txn.inode(request.inode))};
  }
  const auto is_own = [&](const LockData& held) { return has_same_holder(held, wanted); };
  reply.holds_any = std::ranges::any_of(locks, is_own);
  if (request.only_tests || (rival && !wanted.is_flock) ||
      (wanted.kind == LockKind::none && !reply.holds_any)) {
    return reply;
  }
  std::vector<LockData> after = with(locks, wanted);
  if (after.size() > kMaxLocksPerFile) {
    return fail(Errc::no_lock, "a file has at most {} locks", kMaxLocksPerFile);
  }
  reply.holds_any = std::ranges::any_of(after, is_own);
  store(txn, key, std::move(after));
  return reply;
}

Result<void> doubt_locks(Transaction& txn, const LockDoubtData& doubt) {
  const std::string key = txn.key(Part::locks, doubt.inode);
  std::vector<LockData> locks = TRY(txn.find<LocksData>(key)).value_or(LocksData()).locks;
  bool holds_any = false;
  for (LockData& held : locks) {
    if (held.session == txn.session && std::ranges::count(doubt.owners, held.owner) > 0) {
      held.closed = std::max(held.closed, doubt.closed);
      held.outlasted = std::max(held.outlasted, doubt.outlasted);
      holds_any = true;
    }
  }
  if (holds_any) {
    store(txn, key, std::move(locks));
  }
  return {};
}

Result<void> drop_locks(Transaction& txn, std::span<const uint64_t> spared_files) {
  const std::string prefix = txn.key(Part::locks);
  std::set<std::string> spared;
  for (const uint64_t inode : spared_files) {
    spared.insert(txn.key(Part::locks, inode));
  }
  TRY(txn.each(prefix, [&](const Transaction::Record& record) -> Result<void> {
    if (spared.contains(prefix + record.rest)) {
      return {};
    }
    std::vector<LockData> locks = TRY(decode<LocksData>(record.value)).locks;
    if (std::erase_if(locks, [&](const auto& held) { return held.session == txn.session; }) > 0) {
      store(txn, prefix + record.rest, std::move(locks));
    }
    return {};
  }));
  return {};
}

Result<std::vector<uint64_t>> locked_among(const Transaction& txn,
                                           std::span<const uint64_t> files) {
  std::vector<uint64_t> locked;
  for (const uint64_t inode : files) {
    const auto held = TRY(txn.find<LocksData>(txn.key(Part::locks, inode)));
    if (held && std::ranges::count(held->locks, txn.session, &LockData::session) > 0) {
      locked.push_back(inode);
    }
  }
  return locked;
}

}  // namespace stokefs::scratch
