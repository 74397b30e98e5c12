#include "client/read/file_reader.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kPushThreads = 2;
constexpr uint64_t kMaxLoadingBytes = 16 * kMiB;

// Groups that nobody waits for keep the store, the network and the pushers busy at once. More than
// this on their way would only take memory.
constexpr uint64_t kPipelineBytes = 16 * kMiB;
constexpr uint64_t kFollowingGroups = 3;

// Shuffled reads defeat eviction by age alone: they would evict each group before it is used. So
// what is here stays while it is being read, and other reads go without.
constexpr Duration kIdleBeforeEviction = 2s;

struct Parts {
  std::vector<Buffer> buffers;
  size_t missing = 0;
  Callback<std::vector<Buffer>> done;          // Empty once it has been called.
  std::vector<std::shared_ptr<void>> charges;  // Of the fetches that the buffers are slices of.
};

}  // namespace

FileReader::FileReader(EventLoop& loop, Source source, uint64_t budget_bytes, Push push)
    : source_(std::move(source)),
      budget_bytes_(budget_bytes),
      push_(std::move(push)),
      pushers_(loop, kPushThreads) {}

FileReader::Key FileReader::key_of(const OpenVersion& version, const Unit& unit) {
  return {version.index->version().id, unit.home->number, unit.begin};
}

void FileReader::read(OpenVersion& version, const Request& request,
                      Callback<std::vector<Buffer>> done) {
  const uint64_t start = request.file.entry().data();
  const uint64_t begin = start + request.offset;
  const uint64_t end = begin + request.length;
  std::vector<Unit> units{unit_of(request.file, request.offset)};
  while (units.back().end < end) {
    units.push_back(unit_of(request.file, units.back().end - start));
  }
  if (units.front().is_group) {
    prefetch_groups(version, request, units.front());
  } else {
    read_ahead(version, request, 0);
  }
  std::vector<std::shared_ptr<void>> charges;
  for (const Unit& unit : units) {
    if (const SharedFetch* fetch = fetches_.use(key_of(version, unit))) {
      charges.push_back((*fetch)->charge);
    }
  }
  if (charges.empty()) {
    units.resize(1);  // One request for all of it.
    units.front().end = end;
  }

  const auto parts = std::make_shared<Parts>(
      Parts{std::vector<Buffer>(units.size()), units.size(), std::move(done), std::move(charges)});
  for (size_t i = 0; i < units.size(); ++i) {
    read_part(version, units[i], std::max(begin, units[i].begin), std::min(end, units[i].end),
              request.deadline, [parts, i](const Result<Buffer>& part) {
                if (!parts->done) {
                  return;
                }
                if (!part) {
                  std::exchange(parts->done, nullptr)(part.error());
                  return;
                }
                parts->buffers[i] = *part;
                if (--parts->missing == 0) {
                  std::exchange(parts->done, nullptr)(std::move(parts->buffers));
                }
              });
  }
}

void FileReader::prefetch_groups(OpenVersion& version, const Request& request, const Unit& group) {
  if (budget_bytes_ == 0 || request.direct || request.is_planned || request.offset > 0 ||
      fetches_.use(key_of(version, group)) != nullptr) {
    return;
  }
  const Deadline now = Clock::now();
  version.policy.set_cohort(version.pass->on_miss(now));
  const auto verdict = version.policy.on_miss(request.file, group, version.fits_memory, now);
  if (verdict == GroupPolicy::Verdict::file_only) {
    return;
  }
  if (!start(version, group, request.deadline)) {
    return;
  }
  std::optional<Unit> next = next_group(group);
  for (uint64_t i = 0; i < kFollowingGroups * breadth_ && next; ++i, next = next_group(*next)) {
    const bool is_wanted = verdict == GroupPolicy::Verdict::group_and_following ||
                           (loading_bytes_ + unpushed_bytes_ < kPipelineBytes * breadth_ &&
                            version.policy.buy_unseen(*next));
    if (is_wanted && !start(version, *next, request.deadline)) {
      return;
    }
  }
}

void FileReader::read_ahead(OpenVersion& version, const Request& request, uint64_t from) {
  const uint64_t ahead = streams_.on_read(version.first_inode + request.file.position,
                                          request.offset, request.length, breadth_);
  if (ahead == 0) {
    return;
  }
  const uint64_t until =
      std::min(request.offset + request.length + ahead, request.file.entry().size());
  for (uint64_t offset = round_up(std::max(request.offset, from), kWindowBytes);
       offset < until && start(version, unit_of(request.file, offset), request.deadline);) {
    offset += kWindowBytes;
  }
}

// False if there is no room for it now.
bool FileReader::start(OpenVersion& version, const Unit& unit, Deadline deadline) {
  const Key key = key_of(version, unit);
  if (fetches_.use(key) != nullptr) {
    return true;
  }
  auto charge =
      loading_bytes_ + unit.size() <= kMaxLoadingBytes * breadth_ ? reserve(unit.size()) : nullptr;
  if (!charge) {
    return false;
  }
  const Deadline now = Clock::now();
  if (unit.is_group) {
    version.policy.on_fetch(unit, now);
  }
  const auto fetch = std::make_shared<Fetch>(Fetch{.key = key,
                                                   .unit = unit,
                                                   .first_inode = version.first_inode,
                                                   .unread_bytes = unit.size(),
                                                   .charge = std::move(charge),
                                                   .last_used = now});
  fetches_.put(key, fetch);
  loading_bytes_ += unit.size();
  source_(std::get<Id>(key), unit.home->ranges(unit.begin, unit.end), Lane::bulk, deadline,
          [this, fetch](const Result<Buffer>& data) { on_loaded(fetch, data); });
  return true;
}

void FileReader::on_loaded(const SharedFetch& fetch, const Result<Buffer>& data) {
  loading_bytes_ -= fetch->unit.size();
  fetch->loading = false;
  fetch->data = data ? *data : Buffer();
  fetch->pushing = data && fetch->unit.is_group;
  for (const Action& reader : std::exchange(fetch->waiting, {})) {
    reader();
  }
  if (fetch->pushing) {
    push(fetch);
  } else if (!data && data.error().code == Errc::timed_out) {
    drop(*fetch);  // Only damage is worth remembering.
  }
}

std::shared_ptr<void> FileReader::reserve(uint64_t bytes) {
  if (!make_room(bytes)) {
    return nullptr;
  }
  *held_bytes_ += bytes;
  return {this, [held = held_bytes_, bytes](void*) { *held -= bytes; }};
}

bool FileReader::make_room(uint64_t bytes) {
  while (*held_bytes_ + bytes > budget_bytes_) {
    if (fetches_.empty()) {
      return false;
    }
    const SharedFetch oldest = fetches_.oldest();
    if (oldest->loading || oldest->pushing ||
        Clock::now() - oldest->last_used < kIdleBeforeEviction) {
      return false;
    }
    drop(*oldest);
  }
  return true;
}

void FileReader::push(const SharedFetch& fetch) {
  unpushed_bytes_ += fetch->unit.size();
  pushers_.submit<uint64_t>(
      [this, first_inode = fetch->first_inode, unit = fetch->unit, data = fetch->data] {
        const Segment& segment = unit.home->segment;
        uint64_t refused_bytes = 0;
        for (uint32_t position = unit.first; position <= unit.last; ++position) {
          const wire::Entry& entry = segment.at(position);
          if (segment.has_data(position) &&
              !push_(first_inode + position,
                     data.bytes().subspan(entry.data() - unit.begin, entry.size()))) {
            refused_bytes += entry.size();
          }
        }
        return refused_bytes;
      },
      [this, fetch](const Result<uint64_t>& refused_bytes) {
        bytes_pushed_ += fetch->unit.size() - *refused_bytes;
        fetch->pushing = false;
        fetch->unread_bytes = std::min(fetch->unread_bytes, *refused_bytes);
        consume(*fetch, 0);
        unpushed_bytes_ -= fetch->unit.size();
      });
}

void FileReader::consume(Fetch& fetch, uint64_t bytes) {
  fetch.last_used = Clock::now();
  fetch.unread_bytes = minus_or_zero(fetch.unread_bytes, bytes);
  if (fetch.unread_bytes == 0 && !fetch.pushing) {
    drop(fetch);
  }
}

void FileReader::drop(const Fetch& fetch) {
  if (const SharedFetch* held = fetches_.use(fetch.key); held != nullptr && held->get() == &fetch) {
    fetches_.erase(fetch.key);
  }
}

void FileReader::read_part(const OpenVersion& version, const Unit& unit, uint64_t begin,
                           uint64_t end, Deadline deadline, Callback<Buffer> done) {
  const SharedFetch* found = fetches_.use(key_of(version, unit));
  if (found == nullptr) {
    source_(version.index->version().id, unit.home->ranges(begin, end), Lane::demand, deadline,
            std::move(done));
  } else if (const SharedFetch fetch = *found; fetch->loading) {
    fetch->waiting.emplace_back([=, this, joined = std::weak_ptr(fetch)] {
      serve(joined.lock(), begin, end, deadline, done);
    });
  } else {
    serve(fetch, begin, end, deadline, std::move(done));
  }
}

void FileReader::serve(const SharedFetch& fetch, uint64_t begin, uint64_t end, Deadline deadline,
                       Callback<Buffer> done) {
  if (fetch->data.size() == 0) {
    source_(std::get<Id>(fetch->key), fetch->unit.home->ranges(begin, end), Lane::demand, deadline,
            std::move(done));
    return;
  }
  done(fetch->data.slice(begin - fetch->unit.begin, end - begin));
  consume(*fetch, end - begin);
}

}  // namespace stokefs
