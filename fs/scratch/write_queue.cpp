#include "fs/scratch/write_queue.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr Duration kLongestGathering = 500ms;
constexpr size_t kStepsPerCommit = 64;

}  // namespace

// A batch of writes, which may have none; or an action.
struct WriteQueue::Step {
  enum class State : uint8_t { gathering, sending, ready };

  explicit Step(const Outbox& outbox)
      : memory(outbox.memory), gathering(outbox.gathering), uncommitted(outbox.uncommitted) {}

  [[nodiscard]] const std::vector<ExtentData>& extents() const {
    return blob ? blob->extents() : inlined;
  }

  void add(uint64_t offset, Bytes data) {
    bytes += data.size();
    begin = std::min(begin, offset);
    end = std::max(end, offset + data.size());
    mtime = time_now();
    if (blob || bytes > kMaxInlineBytes) {
      make_blob().add(offset, data);
    } else {
      if (inlined.empty() || end_of(inlined.back()) != offset) {
        inlined.push_back({.offset = offset});
      }
      inlined.back().length =
          static_cast<uint32_t>(inlined.back().data.append(text_of(data)).size());
    }
    const uint64_t held =
        (blob ? blob->memory_bytes() : bytes) + (extents().size() * sizeof(ExtentData));
    memory.set(held);
    gathering.set(held);
    uncommitted.set(bytes);
  }

  BlobBuilder& make_blob() {
    BlobBuilder& builder = blob ? *blob : blob.emplace();
    for (const ExtentData& extent : std::exchange(inlined, {})) {
      builder.add(extent.offset, bytes_of(extent.data));
    }
    return builder;
  }

  State state = State::ready;
  std::vector<ExtentData> inlined;
  std::optional<BlobBuilder> blob;
  uint64_t bytes = 0;
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  Time mtime;
  bool is_close = false;
  bool is_lost = false;  // With an earlier one.
  Result<void> fate;     // An error if it is not to be committed.
  Callback<void> done;   // With writes, their writer is waiting: so their failure is no loss.
  std::function<void(Action)> action;

  Tally::Share memory;
  Tally::Share gathering;
  Tally::Share uncommitted;
};

WriteQueue::WriteQueue(Outbox& outbox, uint64_t inode, const Id& session, Hooks hooks)
    : outbox_(outbox),
      inode_(inode),
      session_(session),
      hooks_(std::move(hooks)),
      seal_(outbox.link().cluster().loop()) {}

WriteQueue::~WriteQueue() = default;

WriteQueue::Step& WriteQueue::gathering_step() {
  if (steps_.empty() || steps_.back()->state != Step::State::gathering) {
    known_version_ = has_writes() ? known_version_ : hooks_.version();
    steps_.emplace_back(std::make_shared<Step>(outbox_))->state = Step::State::gathering;
    seal_.start(kLongestGathering, [this] {
      seal();
      advance();
    });
  }
  return *steps_.back();
}

void WriteQueue::write(uint64_t offset, Bytes bytes, Callback<void> done) {
  if (!bytes.empty() && !outbox_.has_room(bytes.size())) {
    seal();
    Step& step = gathering_step();
    step.add(offset, bytes);
    step.done = std::move(done);
    seal();
    advance();
    return;
  }
  while (!bytes.empty()) {
    Step& step = gathering_step();
    const size_t count = std::min(bytes.size(), kMaxBlobBytes - step.bytes);
    step.add(offset, bytes.first(count));
    offset += count;
    bytes = bytes.subspan(count);
    if (step.bytes == kMaxBlobBytes || step.extents().size() == kMaxExtentsPerMessage ||
        outbox_.is_hoarding()) {
      seal();
    }
  }
  advance();
  outbox_.when_within_budget([done = std::move(done)] { done({}); });
}

void WriteQueue::flush(bool is_close, Callback<void> done) {
  seal();
  Step& step = *steps_.emplace_back(std::make_shared<Step>(outbox_));
  step.is_close = is_close;
  step.done = std::move(done);
  advance();
}

void WriteQueue::in_turn(std::function<void(Action)> action) {
  seal();
  steps_.emplace_back(std::make_shared<Step>(outbox_))->action = std::move(action);
  advance();
}

void WriteQueue::seal() {
  if (steps_.empty() || steps_.back()->state != Step::State::gathering) {
    return;
  }
  const SharedStep step = steps_.back();
  seal_.cancel();
  step->gathering.set(0);
  if (!step->blob && outbox_.link().may_inline()) {
    step->state = Step::State::ready;
    return;
  }
  step->state = Step::State::sending;
  BlobBuilder& blob = step->make_blob();
  step->memory.set(blob.memory_bytes());
  outbox_.send(blob, session_, [this, step](const Result<void>& sent) {
    step->state = Step::State::ready;
    step->fate = step->fate ? sent : step->fate;
    step->memory.set(step->extents().size() * sizeof(ExtentData));
    advance();
  });
}

void WriteQueue::advance() {
  if (std::exchange(is_advancing_, true)) {
    return;
  }
  while (!is_busy_ && !steps_.empty() && steps_.front()->state == Step::State::ready) {
    const SharedStep first = steps_.front();
    is_busy_ = true;
    if (first->action) {
      first->action([this] { conclude(1, {}); });
    } else if (!first->fate) {
      conclude(1, first->fate);
    } else {
      commit();
    }
  }
  is_advancing_ = false;
  outbox_.wake();
}

void WriteQueue::commit() {
  CommitRequestData request{.inode = inode_, .known_version = known_version_};
  size_t count = 0;
  for (const SharedStep& step : steps_) {
    const bool is_attended = step->done && step->bytes > 0;
    if (step->state != Step::State::ready || step->action || !step->fate ||
        count == kStepsPerCommit || (is_attended && count > 0) ||
        request.extents.size() + step->extents().size() > kMaxExtentsPerMessage) {
      break;
    }
    ++count;
    request.extents.insert(request.extents.end(), step->extents().begin(), step->extents().end());
    request.mtime = step->bytes > 0 ? step->mtime : request.mtime;
    request.flushes = step->is_close;
    if (step->done) {
      break;
    }
  }
  if (request.extents.empty() && !request.flushes && !owes_sync_) {
    conclude(count, {});
    return;
  }
  const bool owed_sync = std::exchange(owes_sync_, false);
  outbox_.link().call(
      kCommit, request,
      [this, count, owed_sync, mtime = request.mtime](const Result<InodeData>& inode) {
        owes_sync_ |= owed_sync && !inode;
        if (inode) {
          const bool is_ours = inode->mtime.s() == mtime.s() && inode->mtime.ns() == mtime.ns();
          known_version_ = is_ours ? inode->version : known_version_;
          hooks_.on_commit(*inode);
        }
        conclude(count, inode ? Result<void>() : inode.error());
      },
      {.session = session_, .syncs = owed_sync ? Syncing::everything : Syncing::its_changes});
}

void WriteQueue::conclude(size_t count, const Result<void>& outcome) {
  Callback<void> done;
  bool is_loss = false;
  for (; count > 0; --count, steps_.pop_front()) {
    Step& step = *steps_.front();
    if (!outcome && step.blob) {
      outbox_.discard(step.blob->id());
    }
    is_loss |= !outcome && !step.done && !step.is_lost;
    done = std::move(step.done);
  }
  // What follows a loss goes too, so that the file has no gap.
  if (is_loss) {
    seal();
    for (const SharedStep& step : steps_) {
      step->fate = outcome;
      step->is_lost = true;
    }
    hooks_.on_loss(outcome.error());
  }
  if (done) {
    done(outcome);
  }
  is_busy_ = false;
  advance();
}

void WriteQueue::overlay(InodeData& inode) const {
  for (const SharedStep& step : steps_) {
    if (step->bytes > 0 && step->fate) {
      inode.size = std::max(inode.size, step->end);
      inode.used_bytes = std::min(inode.size, inode.used_bytes + step->bytes);
      inode.mtime = step->mtime;
      inode.ctime = std::max(inode.ctime, step->mtime);
    }
  }
}

bool WriteQueue::overlaps(uint64_t begin, uint64_t end) const {
  return std::ranges::any_of(
      steps_, [&](const SharedStep& step) { return step->begin < end && begin < step->end; });
}

}  // namespace stokefs::scratch
