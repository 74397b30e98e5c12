#include "store/client/direct_reader.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr Duration kLandingTick = 20ms;
constexpr Duration kSilenceLimit = 1s;  // With no answer to any request.
constexpr Duration kRest = 5s;          // After a failure.

}  // namespace

Result<void> DirectReader::add_region(MutableBytes memory) {
  const auto after = regions_.lower_bound(memory.data() + memory.size());
  if (after != regions_.begin() &&
      std::to_address(std::prev(after)->second.end()) > memory.data()) {
    return fail(Errc::invalid, "part of the memory is registered already");
  }
  regions_[memory.data()] = memory;
  return {};
}

Result<void> DirectReader::remove_region(const uint8_t* start) {
  if (regions_.erase(start) == 0) {
    return fail(Errc::invalid, "no registered memory begins there");
  }
  abandon();
  return {};
}

MutableBytes DirectReader::region_of(Bytes memory) const {
  const auto after = regions_.upper_bound(memory.data());
  const MutableBytes region = after != regions_.begin() ? std::prev(after)->second : MutableBytes();
  return std::to_address(memory.end()) <= region.data() + region.size() ? region : MutableBytes();
}

// Empty if none will do.
Id DirectReader::choose_store(const BlobRange& range) {
  Id best;
  for (const Id& store : *range.holders) {
    StoreLink& link = stores_.link(store);
    if (link.uses_rdma() && !link.encrypts() && link.condition() == StoreLink::Condition::well &&
        lines_[store].resting_until <= Clock::now() &&
        (best.empty() || lines_[store].open_bytes < lines_[best].open_bytes)) {
      best = store;
    }
  }
  return best;
}

void DirectReader::read(const std::vector<Landing>& landings, Done done) {
  const auto read = std::make_shared<Read>(Read{
      .landings = landings, .landed = std::vector<bool>(landings.size()), .done = std::move(done)});
  std::map<Id, std::vector<size_t>> shares;
  for (size_t i = 0; i < landings.size(); ++i) {
    const Id store = choose_store(landings[i].range);
    if (!store.empty() && shares[store].size() < store_rpc::kMaxRangesPerRead) {
      shares[store].push_back(i);
      lines_[store].open_bytes += landings[i].range.length;
    }
  }
  read->open_requests = std::max<size_t>(shares.size(), 1);
  for (auto& [store, members] : shares) {
    Line& line = lines_[store];
    line.last_progress = line.requests.empty() ? Clock::now() : line.last_progress;
    line.requests.push_back({read, std::move(members)});
    send_waiting(store);
  }
  if (shares.empty()) {
    ended_.push_back({read});
  }
  if (shares.empty() || !tick_.running()) {
    tick_.start(shares.empty() ? 0s : kLandingTick, [this] { tick(); });
  }
}

// Memory is opened to a store only once that has proved the key.
void DirectReader::send_waiting(const Id& store) {
  Line& line = lines_[store];
  if (!line.client) {
    line.client = stores_.link(store).connect_over_rdma();
  }
  if (line.client->is_connected()) {
    const Deadline start = Clock::now();
    for (auto each = line.requests.begin(); each != line.requests.end() && !line.has_failed;
         ++each) {
      line.has_failed = !std::exchange(each->is_sent, true) && !send(store, each);
    }
    // Registering a large region takes seconds, in which no answer is heard.
    const Duration busy = Clock::now() - start;
    for (auto& [other, its] : lines_) {
      its.last_progress += busy;
    }
  } else if (!std::exchange(line.is_greeting, true)) {
    line.client->call(store_rpc::kSample, {.store = store}, Deadline::max(),
                      [this, store, &line](const auto& reply) {
                        line.is_greeting = false;
                        line.has_failed |= !reply;
                        if (!line.has_failed) {
                          send_waiting(store);
                        }
                      });
  }
}

Result<void> DirectReader::send(const Id& store, std::list<Request>::iterator request) {
  Line& line = lines_[store];
  wire::ReadRequestData message{.store = store};
  uint64_t bytes = 0;
  for (const size_t member : request->members) {
    const auto& [range, memory] = request->read->landings[member];
    message.ranges.push_back(blocks_of(range));
    message.landings.push_back(
        {.address = reinterpret_cast<uintptr_t>(memory),
         .key = TRY(line.client->open_memory(region_of({memory, range.length}))),
         .skip = static_cast<uint32_t>(range.offset % kBlockBytes),
         .length = range.length});
    bytes += range.length;
  }
  // With no deadline, since a call that is given up on could still be written to.
  line.client->call(store_rpc::kRead, message, Deadline::max(),
                    [this, &line, request, bytes](const auto& reply) {
                      if (!reply) {
                        line.has_failed = true;
                        return;
                      }
                      line.last_progress = Clock::now();
                      line.open_bytes -= bytes;
                      line.has_failed |= !take(*request, *reply);
                      const Request answered = std::move(*request);
                      line.requests.erase(request);
                      end(answered);
                    });
  return {};
}

// False if nothing has landed.
bool DirectReader::take(const Request& request, const Reply<wire::ReadReplyData>& reply) {
  const uint64_t before = landed_bytes_;
  Bytes rest = reply.payload.bytes();
  for (size_t i = 0; i < std::min(request.members.size(), reply.body.outcomes.size()); ++i) {
    const auto& [range, memory] = request.read->landings[request.members[i]];
    if (reply.body.outcomes[i].code != 0) {
      continue;
    }
    const size_t size =
        std::min(rest.size(), (blocks_of(range).count * kSealedBlockBytes) - range.length);
    if (are_sound_parts(range.blob, range.offset, {memory, range.length}, rest.first(size))) {
      request.read->landed[request.members[i]] = true;
      landed_bytes_ += range.length;
    }
    rest = rest.subspan(size);
  }
  return landed_bytes_ > before;
}

void DirectReader::end(const Request& request) {
  if (--request.read->open_requests == 0) {
    request.read->done(request.read->landed);
  }
}

void DirectReader::close(Line& line) {
  line.client.reset();
  ended_.splice(ended_.end(), line.requests);
  line = {.resting_until = line.resting_until};
}

void DirectReader::abandon() {
  for (auto& [store, line] : lines_) {
    close(line);
  }
  tick_.start(0s, [this] { tick(); });
}

void DirectReader::tick() {
  const Deadline now = Clock::now();
  for (auto& [store, line] : lines_) {
    if (line.has_failed || (!line.requests.empty() && (!line.client->breakage().empty() ||
                                                       now - line.last_progress > kSilenceLimit))) {
      line.resting_until = now + kRest;
      close(line);
    }
    if (!line.requests.empty()) {
      tick_.start(kLandingTick, [this] { tick(); });
    }
  }
  for (const Request& request : std::exchange(ended_, {})) {
    end(request);
  }
}

}  // namespace stokefs
