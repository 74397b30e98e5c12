#include "transfer/load/fetcher.h"

#include <algorithm>

#include "core/text.h"
#include "meta/protocol/receipt.h"

namespace stokefs::loader {

struct Fetcher::Chunk {
  wire::PlannedChunkData plan;
  Id witness;  // Empty until the service has told of one.
  Buffer bytes;
  Id hash;

  // While it is being fetched. Both pools may have the task, and the first to set this does it.
  std::shared_ptr<std::atomic<bool>> is_taken;
  std::vector<Callback<void>> waiters;
};

struct Fetcher::Blob {
  uint32_t number = 0;
  std::vector<Chunk> chunks;  // None until its recipe has come.
  std::vector<Callback<SharedBlob>> openers;
  uint64_t held_bytes = 0;
  size_t users = 0;
  bool is_begun = false;
  bool has_failed = false;
  bool is_in = false;
  bool is_obsolete = false;
  std::optional<std::list<SharedBlob>::iterator> idle_place;

  [[nodiscard]] uint32_t length() const {
    return chunks.back().plan.offset + chunks.back().plan.length;
  }

  void take(const std::vector<wire::WitnessData>& witnesses) {
    for (const wire::WitnessData& each : witnesses) {
      if (each.chunk < chunks.size()) {
        chunks[each.chunk].witness = each.hash;
      }
    }
  }
};

namespace {

Error not_mine() {
  return fail(Errc::not_found, "the blob is not this loader's to read");
}

bool is_well_formed(const wire::RecipeData& recipe) {
  uint64_t free_from = 0;
  for (const wire::PlannedChunkData& chunk : recipe.chunks) {
    if (chunk.offset < free_from || chunk.length == 0) {
      return false;
    }
    free_from = uint64_t{chunk.offset} + chunk.length;
  }
  return free_from > 0 && free_from <= kMaxBlobBytes;
}

}  // namespace

Fetcher::Fetcher(Clients& clients, SourceSet& sources, Options options)
    : meta_(clients.meta()),
      sources_(sources),
      options_(std::move(options)),
      for_readers_(clients.loop(), options_.jobs),
      in_background_(clients.loop(), options_.jobs) {}

// Each success must be closed.
void Fetcher::open(uint32_t number, const Callback<SharedBlob>& done) {
  const auto [place, is_new] = blobs_.try_emplace(number);
  const SharedBlob blob =
      is_new ? place->second = std::make_shared<Blob>(Blob{number}) : place->second;
  ++blob->users;
  if (const auto idle = std::exchange(blob->idle_place, std::nullopt)) {
    idle_.erase(*idle);
  }
  if (!blob->chunks.empty()) {
    done(blob);
    return;
  }
  blob->openers.push_back(done);
  if (is_new) {
    meta_.call(meta_rpc::kWitness,
               {.version = options_.version, .number = number, .member = options_.member},
               Clock::now() + options_.timeout,
               lifetime_.guard([this, blob](const auto& reply) { take_recipe(blob, reply); }));
  }
}

void Fetcher::take_recipe(const SharedBlob& blob,
                          const Result<Reply<wire::PlannedReplyData>>& reply) {
  Result<wire::RecipeData> recipe = not_mine();
  if (reply && !reply->body.recipe.empty()) {
    recipe = decode<wire::RecipeData>(reply->body.recipe);
  } else if (!reply && reply.error().code != Errc::stale) {
    recipe = Error(Errc::unavailable, reply.error().message);
  }
  if (recipe && !is_well_formed(*recipe)) {
    recipe = fail(Errc::damaged, "the record of a blob's files is damaged");
  }
  if (recipe) {
    for (wire::PlannedChunkData& plan : recipe->chunks) {
      blob->held_bytes += sizeof(Chunk) + plan.path.size() + plan.extra.size();
      blob->chunks.push_back({std::move(plan)});
    }
    held_bytes_ += blob->held_bytes;
    blob->take(reply->body.witnesses);
    blob->is_in = reply->body.is_in;
  } else {
    blobs_.erase(blob->number);
  }
  for (const Callback<SharedBlob>& opener : std::exchange(blob->openers, {})) {
    opener(recipe ? Result(blob) : recipe.error());
  }
}

void Fetcher::close(const SharedBlob& blob) {
  if (--blob->users > 0) {
    return;
  }
  blob->idle_place = idle_.insert(idle_.end(), blob);
  if (blob->is_obsolete) {
    drop(blob);
  }
  resume_readers();
}

// Only one that is idle.
void Fetcher::drop(const SharedBlob& blob) {
  const auto place = blob->idle_place.value_or(idle_.end());
  held_bytes_ -= blob->held_bytes;
  blobs_.erase(blob->number);
  idle_.erase(place);
}

void Fetcher::forget_idle() {
  while (!idle_.empty()) {
    drop(idle_.front());
  }
  resume_readers();
}

bool Fetcher::make_room() {
  for (auto next = idle_.begin(); held_bytes_ >= options_.memory_bytes && next != idle_.end();) {
    const SharedBlob blob = *next++;
    if (!expects_completion_ || !blob->is_begun || blob->has_failed) {
      drop(blob);
    }
  }
  return held_bytes_ < options_.memory_bytes;
}

void Fetcher::resume_readers() {
  while (!waiting_readers_.empty() && make_room()) {
    const Action reader = std::move(waiting_readers_.front());
    waiting_readers_.pop_front();
    reader();
  }
}

void Fetcher::expect_completion(bool expects) {
  if (!std::exchange(expects_completion_, expects) && expects) {
    for (const auto& [number, blob] : blobs_) {
      blob->is_begun = false;
    }
  }
  resume_readers();
}

void Fetcher::read(uint32_t number, uint32_t first, uint32_t count, const Callback<Buffer>& done) {
  if (!make_room() && (!blobs_.contains(number) || blobs_.at(number)->users == 0)) {
    waiting_readers_.emplace_back([=, this] { read(number, first, count, done); });
    return;
  }
  open(number, [=, this](const Result<SharedBlob>& opened) {
    if (!opened) {
      done(opened.error());
      return;
    }
    const SharedBlob& blob = *opened;
    const auto chunks_before = [&](uint64_t block, auto edge) -> size_t {
      return std::ranges::lower_bound(blob->chunks, block * kBlockBytes, {}, edge) -
             blob->chunks.begin();
    };
    const Chunks chunks{
        chunks_before(first,
                      [](const Chunk& each) { return each.plan.offset + each.plan.length - 1; }),
        chunks_before(uint64_t{first} + count, [](const Chunk& each) { return each.plan.offset; })};
    const bool is_first = !blob->is_in && !std::exchange(blob->is_begun, true);
    fetch(blob, chunks, for_readers_, [=, this](const Result<void>& fetched) {
      done(fetched ? seal(*blob, chunks, first, count) : fetched.error());
      close(blob);
    });
    if (is_first && expects_completion_) {
      options_.on_begun(number);
    }
  });
}

void Fetcher::read_whole(uint32_t number, const Callback<Whole>& done) {
  make_room();
  open(number, [=, this](const Result<SharedBlob>& opened) {
    if (!opened) {
      done(opened.error());
      return;
    }
    const SharedBlob& blob = *opened;
    const Chunks all{0, blob->chunks.size()};
    blob->is_begun = true;
    fetch(blob, all, in_background_, [=, this](const Result<void>& fetched) {
      const auto blocks = static_cast<uint32_t>(divide_up(blob->length(), kBlockBytes));
      const Result<Buffer> sealed = fetched ? seal(*blob, all, 0, blocks) : fetched.error();
      if (!sealed) {
        release(number, false);
        done(sealed.error());
        return;
      }
      Whole whole{*sealed, blob->length()};
      for (const Chunk& chunk : blob->chunks) {
        append_note(whole.notes, {chunk.plan.key, chunk.hash, chunk.plan.stamp, chunk.plan.offset,
                                  chunk.plan.length});
      }
      done(whole);
    });
  });
}

void Fetcher::abandon(uint32_t number) {
  if (const auto blob = blobs_.find(number); blob != blobs_.end()) {
    blob->second->has_failed = true;
    resume_readers();
  }
}

void Fetcher::release(uint32_t number, bool is_stored) {
  const SharedBlob blob = blobs_.at(number);
  blob->is_obsolete = is_stored;
  blob->has_failed = !is_stored;
  close(blob);
}

void Fetcher::fetch(const SharedBlob& blob, Chunks chunks, WorkPool& pool,
                    const Callback<void>& done) {
  struct Join {
    size_t open = 1;
    Result<void> outcome;
  };
  const Callback<void> close_one =
      [=, this, join = std::make_shared<Join>(Join{chunks.second - chunks.first + 1})](
          const Result<void>& read) {
        join->outcome = join->outcome ? read : join->outcome;
        if (--join->open > 0) {
          return;
        }
        if (join->outcome) {
          confirm(blob, chunks, done);
        } else {
          done(join->outcome);
        }
      };
  for (size_t number = chunks.first; number < chunks.second; ++number) {
    if (Chunk& chunk = blob->chunks[number]; chunk.bytes.size() > 0) {
      close_one({});
    } else {
      chunk.waiters.push_back(close_one);
      fetch_chunk(blob, number, pool);
    }
  }
  close_one({});
}

void Fetcher::fetch_chunk(const SharedBlob& blob, size_t number, WorkPool& pool) {
  using Read = std::optional<std::pair<Buffer, Id>>;
  Chunk& chunk = blob->chunks[number];
  if (!chunk.is_taken) {
    chunk.is_taken = std::make_shared<std::atomic<bool>>();
    blob->held_bytes += round_up(chunk.plan.length, kPageBytes);
    held_bytes_ += round_up(chunk.plan.length, kPageBytes);
  }
  pool.submit<Read>(
      [this, is_taken = chunk.is_taken, plan = chunk.plan]() -> Result<Read> {
        if (is_taken->exchange(true)) {
          return Read();
        }
        const Buffer bytes = TRY(sources_.read(plan));
        return Read({bytes, hash_of(bytes.bytes())});
      },
      [this, blob, number](const Result<Read>& read) {
        if (!read) {
          take_chunk(blob, number, read.error());
        } else if (const Read& done = *read) {
          take_chunk(blob, number, *done);
        }
      });
}

void Fetcher::take_chunk(const SharedBlob& blob, size_t number,
                         Result<std::pair<Buffer, Id>> read) {
  Chunk& chunk = blob->chunks[number];
  chunk.is_taken = nullptr;
  if (read) {
    std::tie(chunk.bytes, chunk.hash) = std::move(*read);
  } else {
    discard(*blob, chunk);
    options_.on_chunk(chunk.plan, read.error());
  }
  for (const Callback<void>& waiter : std::exchange(chunk.waiters, {})) {
    waiter(read ? Result<void>() : read.error());
  }
}

void Fetcher::discard(Blob& blob, Chunk& chunk) {
  chunk.bytes = {};
  blob.held_bytes -= round_up(chunk.plan.length, kPageBytes);
  held_bytes_ -= round_up(chunk.plan.length, kPageBytes);
}

void Fetcher::confirm(const SharedBlob& blob, Chunks chunks, const Callback<void>& done) {
  wire::PlannedRequestData request{.version = options_.version, .number = blob->number};
  for (size_t number = chunks.first; number < chunks.second; ++number) {
    if (const Chunk& chunk = blob->chunks[number]; chunk.witness.empty()) {
      request.witnesses.push_back({.chunk = static_cast<uint32_t>(number), .hash = chunk.hash});
    }
  }
  if (request.witnesses.empty()) {
    done(check_confirmed(*blob, chunks));
    return;
  }
  meta_.call(
      meta_rpc::kWitness, request, Clock::now() + options_.timeout,
      lifetime_.guard([=, this](const auto& reply) {
        if (reply) {
          blob->take(reply->body.witnesses);
          done(check_confirmed(*blob, chunks));
        } else {
          const Error& error = reply.error();
          done(error.code == Errc::stale ? not_mine() : Error(Errc::unavailable, error.message));
        }
      }));
}

Result<void> Fetcher::check_confirmed(Blob& blob, Chunks chunks) {
  Result<void> outcome;
  for (size_t number = chunks.first; number < chunks.second; ++number) {
    Chunk& chunk = blob.chunks[number];
    if (chunk.hash == chunk.witness && chunk.bytes.size() > 0) {
      options_.on_chunk(chunk.plan, {});
      continue;
    }
    outcome = fail(Errc::conflict, "{} has changed at its source since it was first read",
                   quote(chunk.plan.path));
    options_.on_chunk(chunk.plan, outcome);
    if (chunk.bytes.size() > 0) {
      discard(blob, chunk);
    }
  }
  return outcome;
}

Result<Buffer> Fetcher::seal(const Blob& blob, Chunks chunks, uint32_t first,
                             uint32_t count) const {
  const uint64_t begin = uint64_t{first} * kBlockBytes;
  const uint64_t end = begin + (uint64_t{count} * kBlockBytes);
  if (end > round_up(blob.length(), kBlockBytes)) {
    return fail(Errc::invalid, "the blob has no such blocks");
  }
  const Buffer plain(end - begin);
  std::memset(plain.data(), 0, plain.size());
  for (size_t number = chunks.first; number < chunks.second; ++number) {
    const Chunk& chunk = blob.chunks[number];
    const uint64_t from = std::max<uint64_t>(begin, chunk.plan.offset);
    const uint64_t to = std::min<uint64_t>(end, chunk.plan.offset + chunk.plan.length);
    copy_bytes(chunk.bytes.bytes().subspan(from - chunk.plan.offset, to - from),
               plain.bytes().subspan(from - begin));
  }
  return sealed_copy(planned_blob(options_.version, blob.number), first, plain.bytes());
}

}  // namespace stokefs::loader
