#include "client/volume/write_queue.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr Duration kLongestGathering = 500ms;
constexpr size_t kStepsPerCommit = 64;

// Another node's appends can come between two batches, so a batch ends where a caller's write does.
// The rest of one that the kernel has cut comes at once, and there must be room for it.
constexpr Duration kTimeForRest = 100ms;
constexpr uint64_t kAppendedBytesPerBatch = kMaxBlobBytes - (2 * kMiB);

}  // namespace

// A batch of writes, which may have none; or an action.
struct WriteQueue::Step {
  enum class State : uint8_t { gathering, awaiting_room, sending, ready };

  explicit Step(const Outbox& outbox)
      : memory(outbox.memory.charge(0)),
        gathering(outbox.gathering.charge(0)),
        uncommitted(outbox.uncommitted.charge(0)) {}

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
    memory.resize(held);
    gathering.resize(held);
    uncommitted.resize(bytes);
  }

  BlobBuilder& make_blob() {
    BlobBuilder& builder = blob ? *blob : blob.emplace();
    for (const ExtentData& extent : std::exchange(inlined, {})) {
      builder.add(extent.offset, bytes_of(extent.data));
    }
    return builder;
  }

  [[nodiscard]] bool is_like(bool other_appends, const std::shared_ptr<MappedPages>& other) const {
    return appends == other_appends && pages == other;
  }

  [[nodiscard]] std::vector<MappedPages::Run> runs() const {
    std::vector<MappedPages::Run> found;
    for (const ExtentData& extent : extents()) {
      found.push_back(
          {extent.offset, blob ? blob->copy_of(extent) : Buffer::copy_of(bytes_of(extent.data))});
    }
    return found;
  }

  State state = State::ready;
  std::vector<ExtentData> inlined;
  std::optional<BlobBuilder> blob;
  uint64_t bytes = 0;
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  uint64_t promise = 0;  // Of room, if its writes have been accepted.
  Time mtime;
  Mark mark = Mark::none;
  bool appends = false;
  bool may_go_on = false;
  std::shared_ptr<MappedPages> pages;
  bool is_sent = false;
  bool is_lost = false;  // With an earlier one.
  Result<void> fate;     // An error if it is not to be committed.
  Callback<void> done;   // With writes, their writer is waiting: so their failure is no loss.
  std::function<void(Action)> action;

  ByteBudget::Charge memory;
  ByteBudget::Charge gathering;
  ByteBudget::Charge uncommitted;
};

WriteQueue::WriteQueue(Outbox& outbox, uint64_t inode, Fence fence, Hooks hooks)
    : outbox_(outbox),
      inode_(inode),
      fence_(std::move(fence)),
      hooks_(std::move(hooks)),
      seal_(outbox.link().clients().loop()) {}

WriteQueue::Step& WriteQueue::gathering_step(const Write& write) {
  if (!steps_.empty()) {
    const Step& last = *steps_.back();
    const bool must_stay_whole = write.appends || write.pages;
    if (!last.is_like(write.appends, write.pages) ||
        (must_stay_whole && last.bytes + write.bytes.size() > kMaxBlobBytes)) {
      seal();
    }
  }
  if (steps_.empty() || steps_.back()->state != Step::State::gathering) {
    known_version_ = has_writes() ? known_version_ : hooks_.version();
    Step& step = *steps_.emplace_back(std::make_shared<Step>(outbox_));
    step.state = Step::State::gathering;
    step.appends = write.appends;
    step.pages = write.pages;
    seal_.start(kLongestGathering, outbox_.guard([this] { seal_when_due(); }));
  }
  return *steps_.back();
}

void WriteQueue::abandon() {
  steps_.clear();
  held_back_.clear();
}

bool WriteQueue::awaits_rest() const {
  return !steps_.empty() && steps_.back()->state == Step::State::gathering &&
         steps_.back()->may_go_on;
}

void WriteQueue::expect_no_rest() {
  if (awaits_rest()) {
    steps_.back()->may_go_on = false;
    seal_when_due();
  }
}

void WriteQueue::seal_when_due() {
  if (!awaits_rest()) {
    seal();
    advance();
    return;
  }
  seal_.start(kTimeForRest, outbox_.guard([this] {
    seal();
    advance();
  }));
}

void WriteQueue::add_after_writes(SharedStep step) {
  if (is_busy_) {
    outbox_.hasten_commits();
  }
  held_back_.push_back(std::move(step));
  if (held_back_.size() == 1) {
    seal_when_due();
  }
}

void WriteQueue::write(Write write, Callback<void> done) {
  if (!write.bytes.empty() && !outbox_.has_room(write.bytes.size())) {
    write_through(write, std::move(done));
    return;
  }
  while (!write.bytes.empty()) {
    Step& step = gathering_step(write);
    if (step.promise == 0) {
      step.promise = outbox_.promise_room();
    }
    const size_t count = std::min(write.bytes.size(), kMaxBlobBytes - step.bytes);
    step.add(write.appends && step.bytes > 0 ? step.end : write.offset, write.bytes.first(count));
    step.may_go_on = write.appends && write.may_go_on;
    write.offset += count;
    write.bytes = write.bytes.subspan(count);
    const bool is_large =
        outbox_.is_hoarding() || (write.appends && step.bytes >= kAppendedBytesPerBatch);
    if (step.bytes == kMaxBlobBytes || step.extents().size() == kMaxExtentsPerMessage ||
        ((is_large || !held_back_.empty()) && !step.may_go_on)) {
      seal();
    }
  }
  advance();
  outbox_.when_within_budget([done = std::move(done)] { done({}); });
}

void WriteQueue::write_through(const Write& write, Callback<void> done) {
  seal();
  Step& step = gathering_step(write);
  step.add(write.offset, write.bytes);
  step.done = std::move(done);
  step.state = Step::State::awaiting_room;
  step.gathering.resize(0);
  seal_.cancel();
  outbox_.after_promises([this, waiting = steps_.back()] {
    send(waiting);
    advance();
  });
  advance();
}

void WriteQueue::flush(Mark mark, Callback<void> done) {
  const auto step = std::make_shared<Step>(outbox_);
  step->mark = mark;
  step->done = std::move(done);
  add_after_writes(step);
}

void WriteQueue::in_turn(std::function<void(Action)> action) {
  const auto step = std::make_shared<Step>(outbox_);
  step->action = std::move(action);
  add_after_writes(step);
}

void WriteQueue::seal() {
  const SharedStep step = steps_.empty() ? nullptr : steps_.back();
  steps_.insert(steps_.end(), held_back_.begin(), held_back_.end());
  held_back_.clear();
  if (!step || step->state != Step::State::gathering) {
    return;
  }
  seal_.cancel();
  step->gathering.resize(0);
  send(step);
}

void WriteQueue::send(const SharedStep& step) {
  if ((!step->blob && outbox_.link().may_inline()) || (step->pages && step->pages->is_shared())) {
    step->state = Step::State::ready;
    return;
  }
  step->state = Step::State::sending;
  BlobBuilder& blob = step->make_blob();
  step->memory.resize(blob.memory_bytes());
  step->is_sent = true;
  outbox_.stream(blob, [this, step](const Result<void>& sent) {
    step->state = Step::State::ready;
    step->fate = step->fate ? sent : step->fate;
    if (!step->pages) {  // Else they may have to be merged yet.
      step->make_blob().drop_bytes();
      step->memory.resize(step->extents().size() * sizeof(ExtentData));
    }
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
    } else if (first->pages && first->pages->is_shared()) {
      merge(*first);
    } else {
      commit();
    }
  }
  is_advancing_ = false;
  outbox_.wake();
}

bool WriteQueue::is_awaited() const {
  return !held_back_.empty() || std::ranges::any_of(steps_, [](const SharedStep& step) {
    return step->done || step->action || step->pages;
  });
}

void WriteQueue::commit() {
  const Step& first = *steps_.front();
  CommitRequestData request{.inode = inode_,
                            .known_version = known_version_,
                            .appends = first.appends,
                            .if_alone_since = first.pages ? first.pages->coherent_version() : 0};
  size_t count = 0;
  for (const SharedStep& step : steps_) {
    const bool is_attended = step->done && step->bytes > 0;
    if (step->state != Step::State::ready || step->action || !step->fate ||
        count == kStepsPerCommit || (is_attended && count > 0) ||
        (step->bytes > 0 && !step->is_like(first.appends, first.pages)) ||
        request.extents.size() + step->extents().size() > kMaxExtentsPerMessage) {
      break;
    }
    ++count;
    request.extents.insert(request.extents.end(), step->extents().begin(), step->extents().end());
    request.mtime = step->bytes > 0 ? step->mtime : request.mtime;
    request.flushes = step->mark == Mark::close;
    request.syncs = step->mark == Mark::sync;
    if (step->done) {
      break;
    }
  }
  if (request.extents.empty() && !request.flushes && !request.syncs && !owes_sync_) {
    conclude(count, {});
    return;
  }
  request.is_unawaited = !is_awaited() && outbox_.may_delay_commit();
  const bool owed_sync = std::exchange(owes_sync_, false);
  outbox_.link().call(
      kCommit, request,
      outbox_.guard(
          [this, count, owed_sync, mtime = request.mtime](const Result<InodeData>& inode) {
            owes_sync_ |= owed_sync && !inode;
            take_commit(count, mtime, inode);
          }),
      {.fence = fence_, .syncs = owed_sync ? Syncing::everything : Syncing::its_changes});
}

void WriteQueue::take_commit(size_t count, const Time& mtime, const Result<InodeData>& inode) {
  Step& first = *steps_.front();
  if (!inode && inode.error().code == Errc::overtaken && first.pages) {
    first.pages->share();
    merge(first);
    return;
  }
  if (inode) {
    known_version_ = inode->mtime == mtime ? inode->version : known_version_;
    hooks_.on_commit(*inode);
  }
  conclude(count, inode ? Result<void>() : inode.error());
}

void WriteQueue::merge(Step& step) {
  if (std::exchange(step.is_sent, false)) {
    outbox_.discard(step.make_blob().id());
  }
  step.pages->merge(step.runs(), fence_, outbox_.guard([this](const Result<InodeData>& inode) {
    if (inode && inode->number != 0) {
      hooks_.on_commit(*inode);
    }
    conclude(1, inode ? Result<void>() : inode.error());
  }));
}

void WriteQueue::conclude(size_t count, const Result<void>& outcome) {
  Callback<void> done;
  bool is_loss = false;
  for (; count > 0; --count, steps_.pop_front()) {
    Step& step = *steps_.front();
    outbox_.settle(step.promise);
    if (!outcome && step.blob && step.is_sent) {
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

bool WriteQueue::has_write_backs() const {
  return std::ranges::any_of(steps_, [](const SharedStep& step) { return step->pages != nullptr; });
}

bool WriteQueue::overlaps(uint64_t begin, uint64_t end) const {
  return std::ranges::any_of(steps_, [&](const SharedStep& step) {
    return step->appends || (step->begin < end && begin < step->end);
  });
}

}  // namespace stokefs::scratch
