#include "meta/server/load_table.h"

#include <algorithm>

#include "core/log.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr uint32_t kBlobsPerEviction = 1024;
constexpr uint32_t kBlobsPerOrderSearch = 1U << 18U;
constexpr size_t kRecordsPerClearing = 256;
constexpr size_t kMaxChunksPerBlob = 1024;
constexpr uint64_t kCapacityPerSpareByte = 20;  // So that others seldom wait for an eviction.
constexpr uint64_t kLeastLoadRoomBytes = 5 * kMiB;

// Whoever has asked for room needs time to take it.
constexpr Duration kPauseAfterEviction = 30s;

// After that a loader's writes have timed out, and its blob is freed.
constexpr Duration kLongestPending = 120s;

uint32_t number_at_end(std::string_view key) {
  return __builtin_bswap32(
      stokefs::load<uint32_t>(bytes_of(key.substr(key.size() - sizeof(uint32_t)))));
}

}  // namespace

LoadTable::LoadTable(Parts parts) : parts_(std::move(parts)) {
  parts_.blobs.planner_of = [this](const Id& blob) {
    const auto planner = std::ranges::find_if(loads_, [&](const auto& each) {
      return planned_number(each.first, each.second.backing.blobs, blob).has_value();
    });
    return planner == loads_.end() ? Id() : planner->first;
  };
}

Result<void> LoadTable::load() {
  for (const auto& backing : TRY(parts_.database.read_all<wire::BackingData>(Table::backing))) {
    const wire::VersionInfoData* version = parts_.versions.find(backing.version);
    if (version != nullptr && version->is_on_demand) {
      TRY(adopt(backing));
    } else if (version != nullptr) {
      completed_.push_back(backing.version);
    }
  }
  return {};
}

Result<void> LoadTable::adopt(const wire::BackingData& backing) {
  Load load{.backing = backing, .is_in = std::vector<bool>(backing.blobs)};
  const auto add = [&](std::string_view key, const std::string& value) -> Result<void> {
    const auto record = TRY(decode<wire::LoadedRecordData>(value));
    const uint32_t number = number_at_end(key);
    if (record.is_pending) {
      load.pending[number] = Clock::now();
    } else if (number < backing.blobs) {
      load.is_in[number] = true;
      ++load.loaded_blobs;
      load.loaded_bytes += record.length;
    }
    return {};
  };
  TRY(parts_.database.scan(key_of(Table::loaded, backing.version), add));
  loads_[backing.version] = std::move(load);
  return {};
}

// Lazy writes are lost last first, so this keeps them free of gaps.
Result<void> LoadTable::put_recipes(const wire::PutRecipesData& request) {
  TRY(parts_.versions.renew(request.upload));
  if (request.first > 0 &&
      !TRY(parts_.database.get(key_of(Table::recipe, request.upload, request.first - 1)))) {
    return fail(Errc::io, "the metadata service lost part of the listing.\nRun the command again.");
  }
  Batch batch;
  for (uint32_t number = request.first; const std::string& recipe : request.recipes) {
    batch.put(key_of(Table::recipe, request.upload, number++), recipe);
  }
  return parts_.database.write(batch, Durability::lazy);
}

Result<void> LoadTable::on_publication(const Id& version) {
  const wire::VersionInfoData* published = parts_.versions.find(version);
  if (published == nullptr || !published->is_on_demand || has(version)) {
    return {};
  }
  const auto backing =
      TRY(parts_.database.find<wire::BackingData>(key_of(Table::backing, version)));
  return backing ? adopt(*backing) : fail(Errc::damaged, "the record of its source is missing");
}

wire::LoadsData LoadTable::list() const {
  wire::LoadsData listed;
  for (const auto& [version, load] : loads_) {
    if (parts_.versions.find(version) != nullptr) {
      wire::LoadStateData& state = listed.loads.emplace_back();
      state.backing = std::make_unique<wire::BackingData>(load.backing);
      state.loaded_bytes = load.loaded_bytes;
      state.has_room = has_room(load);
      load.loaders.describe(state);
    }
  }
  return listed;
}

Result<LoadTable::Load*> LoadTable::find(const Id& version, uint32_t number) {
  const auto load = loads_.find(version);
  if (load == loads_.end() || parts_.versions.find(version) == nullptr) {
    return fail(Errc::stale, "the version is complete, or has been removed");
  }
  if (number >= load->second.backing.blobs) {
    return fail(Errc::invalid, "the version has no such blob");
  }
  return &load->second;
}

// A blob whose stores are down comes from the source meanwhile.
Result<bool> LoadTable::is_readable(const Load& load, uint32_t number) const {
  if (!load.is_in[number]) {
    return false;
  }
  const BlobRecord record =
      TRY(parts_.blobs.find(planned_blob(load.backing.version, number))).value_or(BlobRecord());
  return !parts_.stores.is_settled() || load.loaders.member_for(number).empty() ||
         is_within_reach(record);
}

Result<void> LoadTable::place(const Id& blob, bool names_loader,
                              wire::PlacementsData& placements) const {
  wire::PlacementData& placement = placements.blobs.emplace_back();
  const auto load = loads_.find(parts_.blobs.planner_of(blob));
  placement.is_on_demand = load != loads_.end() && parts_.versions.find(load->first) != nullptr;
  const auto number =
      static_cast<uint32_t>(placement.is_on_demand ? blob.low - load->first.low : 0);
  if (!placement.is_on_demand || TRY(is_readable(load->second, number))) {
    placement.stores = TRY(parts_.blobs.stores_of(blob));
    return {};
  }
  const Id member = names_loader ? load->second.loaders.member_for(number) : Id();
  const wire::LoaderData loader =
      member.empty() ? wire::LoaderData() : load->second.loaders.loader_of(member);
  placement.stores = {loader.id};
  if (!member.empty() &&
      std::ranges::count(placements.loaders, loader.id, &wire::LoaderData::id) == 0) {
    placements.loaders.push_back(loader);
  }
  return {};
}

// A full pool keeps what it has. Shuffled epochs would evict each blob before its next use.
bool LoadTable::has_room(const Load& load) const {
  const wire::VersionInfoData* version = parts_.versions.find(load.backing.version);
  uint64_t capacity_bytes = 0;
  for (const wire::StoreInfoData& store : parts_.stores.list()) {
    capacity_bytes += store.up ? store.capacity_bytes : 0;
  }
  const uint64_t spare_bytes = capacity_bytes / kCapacityPerSpareByte / version->replicas;
  const uint64_t wanted_bytes =
      std::min(minus_or_zero(load.backing.bytes, load.loaded_bytes), kLeastLoadRoomBytes);
  return Clock::now() >= std::max(paused_until_, load.paused_until) &&
         parts_.stores.room_bytes(version->replicas).value_or(0) >= spare_bytes + wanted_bytes &&
         load.allowed_bytes / version->replicas >= wanted_bytes;
}

Result<wire::LoaderOrdersData> LoadTable::hear(const wire::LoaderReportData& report,
                                               const Allowance& allowance) {
  const wire::VersionInfoData* version = parts_.versions.find(report.version);
  if (version != nullptr && !version->is_on_demand) {
    return wire::LoaderOrdersData{.is_complete = true};
  }
  Load& load = *TRY(find(report.version, 0));
  TRY(load.loaders.hear(report));
  load.allowed_bytes = allowance.bytes;
  wire::LoaderOrdersData orders{
      .dataset = version->dataset, .has_room = has_room(load), .members = load.loaders.revision()};
  if (report.loader && !orders.has_room &&
      Clock::now() >= std::max(paused_until_, load.paused_until) && !parts_.stores.is_deleting()) {
    std::set<Id> wanted = parts_.retention.uses().in_use();
    const bool is_at_limit =
        allowance.is_grant_limit && allowance.bytes / version->replicas < kLeastLoadRoomBytes;
    for (const auto& [id, other] : loads_) {
      if (!other.loaders.member_for(0).empty()) {
        wanted.insert(id);
      }
    }
    TRY(evict_but(wanted, std::min(minus_or_zero(load.backing.bytes, load.loaded_bytes), kGiB),
                  is_at_limit ? version->owner : Id()));
  }
  const size_t wanted = orders.has_room ? std::min<size_t>(report.wanted, kBlobsPerEviction) : 0;
  auto next = load.is_in.begin() + std::min(report.first, load.backing.blobs);
  for (uint32_t tried = 0; orders.numbers.size() < wanted && tried < kBlobsPerOrderSearch;
       ++tried) {
    next = std::find(next, load.is_in.end(), false);
    if (next == load.is_in.end()) {
      break;
    }
    const auto number = static_cast<uint32_t>(next++ - load.is_in.begin());
    if (load.loaders.member_for(number) == report.member) {
      orders.numbers.push_back(number);
    }
  }
  return orders;
}

// With no witnesses, it asks for the recipe.
Result<wire::PlannedReplyData> LoadTable::witness(const wire::PlannedRequestData& request) {
  const Load& load = *TRY(find(request.version, request.number));
  const std::string key = key_of(Table::witnesses, request.version, request.number);
  auto reply =
      TRY(parts_.database.find<wire::PlannedReplyData>(key)).value_or(wire::PlannedReplyData());
  if (request.witnesses.empty()) {
    if (load.loaders.member_for(request.number) == request.member &&
        !TRY(is_readable(load, request.number))) {
      reply.recipe =
          TRY(parts_.database.get(key_of(Table::recipe, request.version, request.number)))
              .value_or("");
      reply.is_in = load.is_in[request.number];
    }
    return reply;
  }
  std::vector<bool> is_known(kMaxChunksPerBlob);
  for (const wire::WitnessData& each : reply.witnesses) {
    is_known.at(each.chunk) = true;
  }
  for (const wire::WitnessData& each : request.witnesses) {
    if (each.chunk < kMaxChunksPerBlob && !is_known[each.chunk]) {
      is_known[each.chunk] = true;
      reply.witnesses.push_back(each);
    }
  }
  TRY(parts_.database.put(key, encode(reply), Durability::lazy));
  return reply;
}

Result<wire::PlacementsData> LoadTable::allocate(const wire::AllocateRequestData& request,
                                                 const Id& payer, const Allowance& allowance) {
  Load& load = *TRY(find(request.upload, 0));
  load.allowed_bytes = allowance.bytes;
  Batch batch;
  std::vector<uint32_t> numbers;
  for (const wire::BlobWishData& wish : request.blobs) {
    const auto number = planned_number(request.upload, load.backing.blobs, wish.id);
    if (!number || load.is_in[*number]) {
      return fail(Errc::conflict, "blob {} is not due to be loaded", wish.id.hex());
    }
    if (!load.pending.contains(*number) && !has_room(load)) {
      return fail(Errc::no_space, "the pool has no room to spare");
    }
    for (const wire::StoreInfoData& store : parts_.stores.list()) {
      if (store.up && TRY(parts_.database.get(key_of(Table::doomed, store.id, wish.id)))) {
        return fail(Errc::unavailable, "an earlier copy of the blob is being deleted");
      }
    }
    batch.put(key_of(Table::loaded, request.upload, *number),
              encode(wire::LoadedRecordData{.is_pending = true}));
    numbers.push_back(*number);
  }
  TRY(parts_.database.write(batch, Durability::lazy));
  for (const uint32_t number : numbers) {
    load.pending[number] = Clock::now();
  }
  const wire::VersionInfoData& version = *parts_.versions.find(request.upload);
  return parts_.copies.allocate(request,
                                {.owner = version.dataset,
                                 .replicas = version.replicas,
                                 .upload = version.id,
                                 .is_pending = true,
                                 .payer = payer},
                                allowance);
}

Result<void> LoadTable::commit(const wire::PlannedRequestData& request) {
  Load& load = *TRY(find(request.version, request.number));
  const Id blob = planned_blob(request.version, request.number);
  const auto before = TRY(parts_.blobs.find(blob));
  if (load.is_in[request.number]) {
    return {};
  }
  if (!before || sound_holders(*before).empty()) {
    TRY(free(load, {&request.number, 1}));
    return fail(Errc::conflict, "blob {} has been freed meanwhile", blob.hex());
  }
  BlobRecord after = *before;
  after.is_pending = false;
  BlobTable::Edit edit;
  parts_.blobs.change(edit, blob, *before, after);
  edit.batch.put(key_of(Table::loaded, request.version, request.number),
                 encode(wire::LoadedRecordData{.length = after.length}));
  TRY(parts_.blobs.commit(std::move(edit), Durability::lazy));
  load.pending.erase(request.number);
  load.is_in[request.number] = true;
  ++load.loaded_blobs;
  load.loaded_bytes += after.length;
  load.vain_tries = 0;
  parts_.copies.on_adoption(after);
  const wire::ReceiptData receipt{.blob = blob, .notes = request.notes};
  TRY(parts_.receipts.put({&receipt, 1}));
  return check_some(load);
}

// Once all blobs are in, it goes through them. Those that are out of reach are loaded again, while
// the source is still there.
Result<void> LoadTable::check_some(Load& load) {
  if (load.loaded_blobs < load.backing.blobs || !parts_.stores.is_settled()) {
    return {};
  }
  std::vector<uint32_t> lost;
  const uint32_t end =
      load.checked_blobs + std::min(kBlobsPerEviction, load.backing.blobs - load.checked_blobs);
  for (; load.checked_blobs < end; ++load.checked_blobs) {
    const auto record =
        TRY(parts_.blobs.find(planned_blob(load.backing.version, load.checked_blobs)));
    if (record && record->shares == 0 && !is_within_reach(*record)) {
      lost.push_back(load.checked_blobs);
    }
  }
  if (!lost.empty()) {
    return free(load, lost);
  }
  return end == load.backing.blobs ? complete(load.backing.version) : Result<void>();
}

bool LoadTable::is_within_reach(const BlobRecord& record) const {
  return std::ranges::any_of(sound_holders(record),
                             std::bind_front(&StoreTable::is_up, &parts_.stores));
}

Result<void> LoadTable::complete(Id version) {
  wire::VersionInfoData ordinary = *parts_.versions.find(version);
  ordinary.is_on_demand = false;
  TRY(parts_.versions.amend(ordinary, Durability::synced));
  log::info("all of {} is in the pool", label_of(ordinary));
  loads_.erase(version);
  completed_.push_back(version);
  parts_.on_completion();
  return {};
}

// A later version may have borrowed every blob that is in.
bool LoadTable::may_evict(const Load& load, const Id& only_of) const {
  const wire::VersionInfoData* version = parts_.versions.find(load.backing.version);
  return version != nullptr && !meta_rpc::is_pinned(*version) &&
         load.vain_tries < load.loaded_blobs && (only_of.empty() || version->owner == only_of);
}

uint64_t LoadTable::evictable_bytes(const Id& only_of) const {
  uint64_t bytes = 0;
  for (const auto& [id, load] : loads_) {
    bytes += may_evict(load, only_of) ? load.loaded_bytes * parts_.versions.find(id)->replicas : 0;
  }
  return bytes;
}

Result<bool> LoadTable::evict(uint64_t stored_bytes, const Id& only_of) {
  if (!TRY(evict_but({}, stored_bytes, only_of))) {
    return false;
  }
  const Deadline until = Clock::now() + kPauseAfterEviction;
  for (auto& [id, load] : loads_) {
    if (const auto* version = parts_.versions.find(id);
        version != nullptr && version->owner == only_of) {
      load.paused_until = until;
    }
  }
  paused_until_ = only_of.empty() ? until : paused_until_;
  return true;
}

Result<bool> LoadTable::evict_but(const std::set<Id>& spared, uint64_t stored_bytes,
                                  const Id& only_of) {
  std::vector<std::pair<int64_t, Load*>> by_last_use;
  for (auto& [id, load] : loads_) {
    if (may_evict(load, only_of) && !spared.contains(id)) {
      by_last_use.emplace_back(parts_.versions.find(id)->used_unix_ms, &load);
    }
  }
  if (by_last_use.empty()) {
    return false;
  }
  TRY(evict_from(
      *std::ranges::min(by_last_use, {}, [](const auto& each) { return each.first; }).second,
      stored_bytes));
  return true;
}

Result<void> LoadTable::evict_from(Load& load, uint64_t stored_bytes) {
  std::vector<uint32_t> victims;
  uint64_t freed_bytes = 0;
  for (uint32_t tries = std::min(kBlobsPerEviction, load.loaded_blobs);
       tries > 0 && (victims.empty() || freed_bytes < stored_bytes); --tries) {
    do {
      load.next_victim = (load.next_victim + 1) % load.backing.blobs;
    } while (!load.is_in[load.next_victim]);
    const auto record =
        TRY(parts_.blobs.find(planned_blob(load.backing.version, load.next_victim)));
    if (record && record->shares == 0) {
      victims.push_back(load.next_victim);
      freed_bytes += record->stored_bytes * record->stores.size();
      load.vain_tries = 0;
    } else {
      ++load.vain_tries;
    }
  }
  return free(load, victims);
}

// The orders to delete go out only once this is durable.
Result<void> LoadTable::free(Load& load, std::span<const uint32_t> numbers) {
  const Id& version = load.backing.version;
  BlobTable::Edit edit;
  std::vector<Id> blobs;
  uint64_t freed_bytes = 0;
  for (const uint32_t number : numbers) {
    edit.batch.erase(key_of(Table::loaded, version, number));
    if (const auto record = TRY(parts_.blobs.find(planned_blob(version, number)))) {
      blobs.push_back(planned_blob(version, number));
      freed_bytes += load.is_in[number] ? record->length : 0;
    }
  }
  TRY(parts_.blobs.unshare(edit, version, blobs, BlobTable::Fate::deleted));
  TRY(parts_.blobs.commit(std::move(edit), Durability::lazy));
  load.loaded_bytes -= freed_bytes;
  for (const uint32_t number : numbers) {
    load.pending.erase(number);
    load.loaded_blobs -= load.is_in[number] ? 1 : 0;
    load.is_in[number] = false;
  }
  return {};
}

// The backing goes last, since it brings the rest to mind after a restart.
Result<void> LoadTable::clear_some() {
  Batch batch;
  size_t records = 0;
  const auto erase = [&](std::string_view key, const std::string&) -> Result<void> {
    batch.erase(std::string(key));
    ++records;
    return {};
  };
  for (const Table table : {Table::recipe, Table::witnesses, Table::loaded, Table::backing}) {
    TRY(parts_.database.scan(key_of(table, completed_.back()), erase,
                             kRecordsPerClearing - records));
  }
  TRY(parts_.database.write(batch, Durability::lazy));
  if (records < kRecordsPerClearing) {
    completed_.pop_back();
  }
  return {};
}

Result<void> LoadTable::tick() {
  const size_t holders = parts_.versions.published().size() + parts_.versions.upload_count();
  const bool may_have_lost_borrower =
      std::exchange(holders_, holders) != holders || parts_.versions.reaper().is_busy();
  std::erase_if(loads_,
                [this](const auto& each) { return parts_.versions.find(each.first) == nullptr; });
  for (auto& [version, load] : loads_) {
    load.loaders.forget_silent();
    load.vain_tries = may_have_lost_borrower ? 0 : load.vain_tries;
    std::vector<uint32_t> abandoned;
    for (const auto& [number, since] : load.pending) {
      if (Clock::now() - since > kLongestPending) {
        abandoned.push_back(number);
      }
    }
    if (!abandoned.empty()) {
      TRY(free(load, abandoned));
    }
  }
  const auto full = std::ranges::find_if(loads_, [](const auto& each) {
    return each.second.loaded_blobs == each.second.backing.blobs;
  });
  if (full != loads_.end()) {
    TRY(check_some(full->second));
  }
  return completed_.empty() ? Result<void>() : clear_some();
}

}  // namespace stokefs
