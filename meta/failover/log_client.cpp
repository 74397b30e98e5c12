#include "meta/failover/log_client.h"

#include <set>

#include "core/log.h"
#include "transport/common/codec.h"
#include "transport/common/sealing.h"

namespace stokefs {
namespace {

constexpr const char* kHeadKey = "stokefs/head";
constexpr const char* kPiecesPrefix = "stokefs/log/";
constexpr const char* kMembersPrefix = "stokefs/members/";

constexpr size_t kPiecesPerRead = 32;
constexpr size_t kEtcdThreads = 4;  // A role's calls may still be waiting when the next begins.

std::string piece_key(uint64_t number, uint32_t index = 0) {
  return fmt::format("{}{:016x}/{:08x}", kPiecesPrefix, number, index);
}

Etcd::Range all_under(std::string prefix) {
  std::string end = prefix;
  ++end.back();
  return {std::move(prefix), std::move(end)};
}

}  // namespace

std::vector<std::string> addresses_of(std::span<const wire::LogMemberData> members,
                                      const std::string& own) {
  std::set<std::string> all{own};
  for (const wire::LogMemberData& member : members) {
    all.insert(member.address);
  }
  return {all.begin(), all.end()};
}

LogClient::LogClient(EventLoop& loop, std::shared_ptr<Etcd> etcd, const Key& cluster_key)
    : etcd_(std::move(etcd)),
      key_(cluster_key.derive({bytes_of(std::string_view("log in etcd"))})),
      threads_(loop, kEtcdThreads) {}

template <class Data>
Etcd::Record LogClient::sealed(std::string key, const Data& data) const {
  std::string value = seal(key_, key, encode(data));
  return {std::move(key), std::move(value)};
}

Result<LogView> LogClient::view_of(const Etcd::Outcome& outcome) const {
  LogView view;
  for (const Etcd::Record& record : outcome.records) {
    const std::optional<std::string> value = unseal(key_, record.key, record.value);
    if (!value && record.key.starts_with(kMembersPrefix)) {
      continue;
    }
    if (!value) {
      return fail(Errc::denied, "etcd has the log of a cluster with another key");
    }
    if (record.key == kHeadKey) {
      view.head = TRY(decode<wire::LogHeadData>(*value));
      view.revision = record.revision;
    } else if (record.key.starts_with(kPiecesPrefix)) {
      view.pieces.push_back(TRY(decode<wire::LogPieceData>(*value)));
    } else {
      view.members.push_back(TRY(decode<wire::LogMemberData>(*value)));
    }
  }
  return view;
}

void LogClient::read(uint64_t number, uint32_t index, std::optional<wire::LogMemberData> member,
                     Callback<LogView> done) {
  Etcd::Transaction transaction{
      .read = {{kHeadKey},
               {piece_key(number, index), piece_key(number + kPiecesPerRead), kPiecesPerRead},
               all_under(kMembersPrefix)}};
  if (member) {
    transaction.written.push_back(sealed(kMembersPrefix + member->address, *member));
  }
  threads_.submit<LogView>(
      [this, transaction]() -> Result<LogView> {
        return view_of(TRY(etcd_->transact(transaction)));
      },
      std::move(done));
}

Etcd::Transaction LogClient::transaction_of(const LogUpdate& update) const {
  Etcd::Transaction transaction{.guard = kHeadKey,
                                .guard_revision = update.revision,
                                .written = {sealed(kHeadKey, update.head)},
                                .read_instead = {{kHeadKey}}};
  if (const auto& piece = update.piece) {
    transaction.written.push_back(sealed(piece_key(piece->number, piece->index), *piece));
  }
  if (const auto& member = update.member) {
    transaction.written.push_back(sealed(kMembersPrefix + member->address, *member));
    transaction.read.push_back(all_under(kMembersPrefix));
  }
  for (const std::string& address : update.forgotten) {
    transaction.erased.push_back({kMembersPrefix + address});
  }
  if (update.trims_from > 0) {
    transaction.erased.push_back({piece_key(update.trims_from), piece_key(update.head.first)});
  }
  if (update.drops_unfinished) {
    transaction.erased.push_back({piece_key(update.head.number + 1), all_under(kPiecesPrefix).end});
  }
  if (update.drops_all) {
    transaction.erased.push_back(all_under(kPiecesPrefix));
    transaction.erased.push_back(all_under(kMembersPrefix));
  }
  return transaction;
}

void LogClient::update(const LogUpdate& update, Callback<LogView> done) {
  threads_.submit<LogView>(
      [this, update]() -> Result<LogView> {
        const Etcd::Outcome outcome = TRY(etcd_->transact(transaction_of(update)));
        LogView view = TRY(view_of(outcome));
        if (outcome.has_succeeded) {
          view.head = update.head;
          view.revision = outcome.revision;
        }
        return view;
      },
      std::move(done));
}

void LogClient::compact(int64_t revision) {
  threads_.submit<void>([this, revision] { return etcd_->compact(revision); },
                        [](const Result<void>& compacted) {
                          if (!compacted) {
                            log::info("etcd has not compacted: {}", compacted.error().message);
                          }
                        });
}

}  // namespace stokefs
