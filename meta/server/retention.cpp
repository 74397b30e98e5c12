#include "meta/server/retention.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr Duration kReconnectTime = 2s;  // For clients to say again what they use, after a restart.
constexpr Duration kInquiryTime = 5s;    // Its client asks again far sooner.
constexpr size_t kMaxHostsNamed = 20;

std::string hosts_in_words(const std::set<std::string>& hosts) {
  std::vector<std::string> named(hosts.begin(), hosts.end());
  named.resize(std::min(named.size(), kMaxHostsNamed));
  const size_t more = hosts.size() - named.size();
  return fmt::format("{}{}", fmt::join(named, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

// A takeover can be over before any client has missed a report.
void Retention::start(bool is_takeover) {
  if (!versions_.published().empty()) {
    uses_known_from_ = Clock::now() + kReconnectTime + (is_takeover ? meta_rpc::kUseInterval : 0s);
    expiry_from_ = Clock::now() + UseTable::kBelievedFor;
  }
}

Result<wire::VersionInfoData> Retention::version(const Id& id) const {
  const wire::VersionInfoData* found = versions_.find(id);
  if (found == nullptr) {
    return fail(Errc::stale, "the version has been removed");
  }
  return *found;
}

Result<void> Retention::check_uses_known() const {
  if (Clock::now() < uses_known_from_) {
    return fail(Errc::unavailable, "it has yet to hear which versions are in use");
  }
  return {};
}

Result<void> Retention::check_removable(const wire::VersionInfoData& version) const {
  TRY(check_uses_known());
  if (const auto hosts = uses_.hosts_of(version.id); !hosts.empty()) {
    return fail(Errc::conflict,
                "{} is in use on {}.\nUnmount it there, wait until it has been left alone for "
                "{}, or add --force.",
                label_of(version), hosts_in_words(hosts), format_duration(meta_rpc::kUseTime));
  }
  if (meta_rpc::is_pinned(version)) {
    return fail(Errc::conflict, "{0} is pinned.\nRun stokefs unpin {0}, or add --force.",
                label_of(version));
  }
  return {};
}

Result<void> Retention::remove(const wire::RemoveRequestData& request) {
  std::vector<Id> present;
  for (const Id& id : request.versions) {
    const wire::VersionInfoData* version = versions_.find(id);
    if (version != nullptr && !request.force) {
      TRY(check_removable(*version));
    }
    if (version != nullptr || versions_.is_uploading(id)) {
      present.push_back(id);
    }
  }
  return versions_.drop(present);
}

Result<wire::VersionInfoData> Retention::pin(const wire::PinRequestData& request) {
  wire::VersionInfoData pinned = TRY(version(request.version));
  pinned.pinned_until_unix_s =
      request.for_s > 0 ? static_cast<int64_t>(divide_up(unix_ms_now(), 1000)) + request.for_s : 0;
  if (request.for_ever) {
    pinned.pinned_until_unix_s = meta_rpc::kForEver;
  }
  TRY(versions_.amend(pinned, Durability::synced));
  return pinned;
}

Result<wire::VersionInfoData> Retention::keep(const wire::KeepRequestData& request) {
  wire::VersionInfoData kept = TRY(version(request.version));
  kept.used_unix_ms = unix_ms_now();
  kept.ttl_s = request.ttl_s;
  kept.stager = request.stager;
  TRY(versions_.amend(kept, Durability::synced));
  return kept;
}

Result<void> Retention::record_uses() {
  for (const Id& id : uses_.take_used()) {
    if (auto used = version(id)) {
      used->used_unix_ms = unix_ms_now();
      TRY(versions_.amend(*used, Durability::lazy));
    }
  }
  return {};
}

// Neither in use nor pinned; the least recently used first.
std::vector<const wire::VersionInfoData*> Retention::unneeded(const Rights& rights) const {
  const std::set<Id> in_use = uses_.in_use();
  std::vector<const wire::VersionInfoData*> found;
  for (const wire::VersionInfoData& version : versions_.published()) {
    if (!in_use.contains(version.id) && !meta_rpc::is_pinned(version) &&
        rights.may_evict(version.owner, version.name)) {
      found.push_back(&version);
    }
  }
  std::ranges::sort(found, {},
                    [](const auto* each) { return std::pair(each->used_unix_ms, each->number); });
  return found;
}

bool Retention::will_fit(uint64_t stored_bytes, uint8_t replicas, const Rights& rights,
                         const std::map<Id, uint64_t>& freed_bytes) const {
  uint64_t all_freed_bytes = 0;
  for (const auto& [store, bytes] : freed_bytes) {
    all_freed_bytes += bytes;
  }
  return stores_.will_have_room(stored_bytes, replicas, freed_bytes) &&
         owners_.allowance(rights, replicas, all_freed_bytes).bytes / replicas >= stored_bytes;
}

// Empty if all that may go is not enough.
Result<std::vector<Id>> Retention::choose_victims(const wire::RoomRequestData& request,
                                                  const Rights& rights) {
  std::vector<Id> candidates = versions_.leases().idle(stores_.has_heard_all());
  std::erase_if(candidates, [&](const Id& each) {
    const wire::UploadData& upload = versions_.leases().all().at(each).upload;
    return !rights.may_evict(upload.owner, upload.name);
  });
  if (request.evict) {
    std::ranges::transform(unneeded(rights), std::back_inserter(candidates),
                           &wire::VersionInfoData::id);
  }
  std::erase_if(candidates, [&](const Id& each) { return contains(request.spared, each); });
  Inquiry& inquiry =
      inquiries_.try_emplace(candidates, Inquiry{.survey = {blobs_, candidates}}).first->second;
  inquiry.asked = Clock::now();
  TRY(inquiry.survey.step());
  auto victims = inquiry.survey.victims([&](const std::map<Id, uint64_t>& freed_bytes) {
    return will_fit(request.stored_bytes, request.replicas, rights, freed_bytes);
  });
  if (!victims) {
    return fail(Errc::unavailable, "it is working out what could make room");
  }
  inquiries_.erase(candidates);
  return std::move(*victims);
}

Result<bool> Retention::catch_up() {
  std::erase_if(inquiries_, [now = Clock::now()](const auto& each) {
    return now - each.second.asked > kInquiryTime;
  });
  for (auto& [candidates, inquiry] : inquiries_) {
    if (!inquiry.survey.is_done()) {
      TRY(inquiry.survey.step());
      return true;
    }
  }
  return false;
}

Error Retention::no_room(const wire::RoomRequestData& request, const Rights& rights) const {
  Error error = request.is_short
                    ? stores_.no_room(request.replicas, "the stores have run out of space")
                    : stores_.too_little_room(request.stored_bytes, request.replicas);
  if (std::ranges::count_if(stores_.list(), [this](const auto& each) {
        return stores_.is_in_service(each.id);
      }) < request.replicas) {
    return error;
  }
  const Allowance allowance = owners_.allowance(rights, request.replicas);
  if (allowance.bytes / request.replicas < request.stored_bytes &&
      (allowance.is_grant_limit ||
       stores_.will_have_room(request.stored_bytes, request.replicas))) {
    error = allowance.refusal;
    if (!request.is_short) {
      error = error.within(fmt::format("there is no room for its {}",
                                       format_size(request.stored_bytes * request.replicas)));
    }
  }
  if (request.evict) {
    error = error.with_remedy(fmt::format(
        "Evicting every version{} that is neither in use, pinned nor shared would not be enough.",
        rights.are_unlimited() ? "" : " of your own"));
  } else if (!unneeded(rights).empty()) {
    error = error.with_remedy("Or add --evict, to remove the least recently used versions.");
  }
  if (versions_.upload_count() > (request.only_ask ? 0 : 1)) {
    error = error.with_remedy(
        "Other stages hold space too; one that was killed gives it up within minutes.");
  }
  return error;
}

Result<wire::RoomData> Retention::make_room(const wire::RoomRequestData& request,
                                            const Rights& rights) {
  if (request.replicas == 0 || request.replicas > meta_rpc::kMaxReplicas) {
    return fail(Errc::invalid, "a version can have 1 to {} replicas", meta_rpc::kMaxReplicas);
  }
  if (request.is_short ? stores_.is_deleting() &&
                             owners_.allowance(rights, request.replicas).bytes / request.replicas >=
                                 request.stored_bytes
                       : will_fit(request.stored_bytes, request.replicas, rights)) {
    return wire::RoomData();
  }
  if (!stores_.is_settled()) {
    return fail(Errc::unavailable, "it has yet to hear from its stores");
  }
  if (versions_.reaper().is_busy()) {
    return fail(Errc::unavailable, "it is freeing the space of a version that has been removed");
  }
  if (request.evict) {
    TRY(check_uses_known());
  }
  TRY(record_uses());
  const std::vector<Id> victims = TRY(choose_victims(request, rights));
  if (victims.empty()) {
    return request.only_ask ? Result(wire::RoomData{.obstacle = no_room(request, rights).message})
                            : no_room(request, rights);
  }
  wire::RoomData room;
  for (const Id& victim : victims) {
    if (const auto evicted = version(victim)) {
      room.evicted.push_back(label_of(*evicted));
    }
  }
  if (!request.only_ask) {
    log::info("making room for a stage: {} and {} go", count_of(room.evicted.size(), "version"),
              count_of(victims.size() - room.evicted.size(), "unfinished stage"));
    TRY(versions_.drop(victims));
  }
  return room;
}

Result<void> Retention::drop_uploads(const std::vector<Id>& uploads, std::string_view reason) {
  for (const Id& id : uploads) {
    log::warning("giving up a stage of {}, {}", quote(versions_.leases().all().at(id).upload.name),
                 reason);
  }
  return versions_.drop(uploads);
}

Result<void> Retention::drop_idle_uploads() {
  return drop_uploads(versions_.leases().idle(stores_.has_heard_all()),
                      "since a store is retiring");
}

Result<void> Retention::restart_expiry() {
  for (wire::VersionInfoData version : versions_.published()) {
    if (version.ttl_s > 0) {
      version.used_unix_ms = unix_ms_now();
      TRY(versions_.amend(version, Durability::lazy));
    }
  }
  return {};
}

Result<bool> Retention::tick() {
  uses_.forget_silent();
  TRY(record_uses());
  TRY(drop_uploads(versions_.leases().lapsed(stores_.has_heard_all()), "which has gone silent"));
  const auto has_expired = [now = unix_ms_now()](const wire::VersionInfoData& version) {
    return version.ttl_s > 0 && now >= version.used_unix_ms + (int64_t{version.ttl_s} * 1000) &&
           !meta_rpc::is_pinned(version);
  };
  if (Clock::now() < expiry_from_ || !stores_.has_heard_all() ||
      std::ranges::none_of(versions_.published(), has_expired)) {
    return false;
  }
  std::vector<Id> expired;
  for (const wire::VersionInfoData* version : unneeded(Rights())) {
    if (has_expired(*version)) {
      log::info("{} has not been used for its --ttl", label_of(*version));
      expired.push_back(version->id);
    }
  }
  TRY(versions_.drop(expired));
  return !expired.empty();
}

}  // namespace stokefs
