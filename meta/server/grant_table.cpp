#include "meta/server/grant_table.h"

#include <algorithm>

#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"
#include "transport/common/credential.h"

namespace stokefs {
namespace {

// These keep the list of grants within one message.
constexpr size_t kMaxGrants = 16384;
constexpr size_t kMaxNames = 65536;
constexpr size_t kMaxLabelBytes = 200;

bool has_expired(const wire::GrantData& grant) {
  return Peer{.expires_unix_s = grant.expires_unix_s}.has_expired();
}

Error forbidden(std::string_view verb, std::string_view name) {
  return fail(Errc::denied,
              "the grant does not allow {} {}.\nAsk the cluster's owner for one that does.", verb,
              quote(name));
}

}  // namespace

void Rights::Names::add(const std::string& name_or_prefix) {
  if (name_or_prefix.ends_with('*')) {
    prefixes.push_back(name_or_prefix.substr(0, name_or_prefix.size() - 1));
  } else {
    whole.insert(name_or_prefix);
  }
}

// No prefix covers a temporary volume, which is its own grant's alone.
bool Rights::Names::has_prefix_of(std::string_view name) const {
  return !scratch::is_temporary(name) &&
         std::ranges::any_of(prefixes, [&](const auto& each) { return name.starts_with(each); });
}

Rights::Rights(wire::GrantData grant)
    : record(std::move(grant)),
      owner(record.label.empty() ? record.id : hash_of(bytes_of(record.label))) {
  for (const std::string& name : record.reads) {
    readable.add(name);
  }
  for (const std::string& name : record.writes) {
    readable.add(name);
    writable.add(name);
  }
}

Result<void> Rights::check_read(std::string_view name) const {
  return may_read(name) ? Result<void>() : forbidden("reading", name);
}

Result<void> Rights::check_write(std::string_view name) const {
  return may_write(name) ? Result<void>() : forbidden("changing", name);
}

// A dataset gets its id now, so that the stores need not hear of its first stage.
Result<Rights> GrantTable::resolve(const wire::GrantData& grant, Batch& new_names) const {
  Rights rights(grant);
  for (const std::string& prefix : rights.readable.prefixes) {
    TRY(check_name_or_prefix(prefix + "*"));
  }
  for (const std::string& name : rights.readable.whole) {
    TRY(check_dataset_name(name));
    const auto known = TRY(database_.find<wire::NameRecordData>(key_of(Table::name, name)));
    const auto record = known.value_or(wire::NameRecordData{.dataset = Id::random()});
    if (!known) {
      new_names.put(key_of(Table::name, name), encode(record));
    }
    rights.datasets[record.dataset] = name;
  }
  return rights;
}

Result<void> GrantTable::load() {
  for (const auto& grant : TRY(database_.read_all<wire::GrantData>(Table::grant))) {
    Batch none;
    grants_[grant.id] = TRY(resolve(grant, none));
  }
  return {};
}

Result<void> GrantTable::add(const wire::GrantData& grant) {
  if (grant.id.empty() || grant.weight == 0 || grant.weight > meta_rpc::kMaxWeight ||
      grant.label.size() > kMaxLabelBytes) {
    return fail(Errc::invalid, "a grant has a weight from 1 to {}, and a label of up to {} bytes",
                meta_rpc::kMaxWeight, kMaxLabelBytes);
  }
  Batch batch;
  std::vector<Id> expired;
  size_t names = grant.reads.size() + grant.writes.size();
  for (const auto& [id, other] : grants_) {
    if (has_expired(other.record)) {
      expired.push_back(id);
      batch.erase(key_of(Table::grant, id));
    } else if (id != grant.id) {
      names += other.record.reads.size() + other.record.writes.size();
    }
  }
  const bool is_new = !grants_.contains(grant.id);
  if ((is_new && grants_.size() - expired.size() >= kMaxGrants) || names > kMaxNames) {
    return fail(Errc::no_space,
                "a cluster can have at most {} grants, with {} names in all.\n"
                "End some with: stokefs revoke",
                kMaxGrants, kMaxNames);
  }
  Rights rights = TRY(resolve(grant, batch));
  batch.put(key_of(Table::grant, grant.id), encode(grant));
  if (!grant.label.empty() && !grant.writes.empty()) {
    batch.put(key_of(Table::owner, rights.owner),
              encode(wire::GrantData{.label = grant.label, .space_bytes = grant.space_bytes}));
  }
  TRY(database_.write(batch, Durability::synced));
  for (const Id& id : expired) {
    grants_.erase(id);
  }
  grants_[grant.id] = std::move(rights);
  touch();
  log::info("{} the grant {} {}", is_new ? "made" : "changed", grant.id.hex(), quote(grant.label));
  return {};
}

Result<void> GrantTable::revoke(const Id& grant) {
  if (grants_.contains(grant)) {
    Batch batch;
    batch.erase(key_of(Table::grant, grant));
    TRY(database_.write(batch, Durability::synced));
    grants_.erase(grant);
    last_revoked_ = grant;
    touch();
    log::info("revoked the grant {}", grant.hex());
  }
  return {};
}

Result<const Rights*> GrantTable::rights_of(const Id& grant) const {
  static const Rights unlimited;
  if (grant.empty()) {
    return &unlimited;
  }
  const auto found = grants_.find(grant);
  if (found == grants_.end()) {
    return meta_rpc::revoked();
  }
  return &found->second;
}

std::vector<wire::GrantData> GrantTable::list() const {
  std::vector<wire::GrantData> grants;
  for (const auto& [id, rights] : grants_) {
    if (!has_expired(rights.record)) {
      grants.push_back(rights.record);
    }
  }
  std::ranges::sort(grants, {}, &wire::GrantData::granted_unix_s);
  return grants;
}

wire::AccessTableData GrantTable::access(const Id& known) const {
  wire::AccessTableData table{.revision = revision_};
  if (known == revision_) {
    return table;
  }
  std::map<std::string_view, Id> volumes;
  for (const auto& [id, volume] : volumes_.all()) {
    volumes[volume.record.name] = id;
  }
  for (const auto& [id, rights] : grants_) {
    wire::AccessData access{
        .grant = id, .weight = rights.record.weight, .prefixes = rights.readable.prefixes};
    for (const auto& [dataset, name] : rights.datasets) {
      access.owners.push_back(dataset);
      if (const auto volume = volumes.find(name); volume != volumes.end()) {
        access.owners.push_back(volume->second);
      }
    }
    for (auto volume = volumes.lower_bound(scratch::temporary_prefix(id));
         volume != volumes.end() && rights.has_temporary(volume->first); ++volume) {
      access.owners.push_back(volume->second);
    }
    table.grants.push_back(std::move(access));
  }
  if (std::ranges::all_of(table.grants, [](const auto& each) { return each.prefixes.empty(); })) {
    return table;
  }
  for (const auto& [id, name] : versions_.dataset_names()) {
    if (!scratch::is_temporary(name)) {
      table.named.push_back({.id = id, .name = name});
    }
  }
  for (const auto& [name, id] : volumes) {
    if (!scratch::is_temporary(name)) {
      table.named.push_back({.id = id, .name = std::string(name)});
    }
  }
  return table;
}

Result<wire::GrantData> GrantTable::last_of(const Id& owner) const {
  return TRY(database_.find<wire::GrantData>(key_of(Table::owner, owner)))
      .value_or(wire::GrantData());
}

bool GrantTable::has_prefix_of(std::string_view name) const {
  return std::ranges::any_of(
      grants_, [&](const auto& each) { return each.second.readable.has_prefix_of(name); });
}

bool GrantTable::may_lag(const Id& store) const {
  const auto heard = heard_.find(store);
  return heard == heard_.end() || heard->second != revision_;
}

}  // namespace stokefs
