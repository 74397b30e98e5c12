#include "fs/dataset/planner.h"

#include <algorithm>

#include "core/memory.h"

namespace stokefs {
namespace {

constexpr size_t kPlanPushThreads = 2;

// For each store.
constexpr uint64_t kMaxWindowBytes = 64 * kMiB;
constexpr uint64_t kMaxPlanLoadingBytes = 4 * kMiB;

// What is pushed must stay in the page cache until its turn.
constexpr uint64_t kRoomPerWindow = 8;

// For a larger file the request that a push saves is a small part of the cost, and when memory is
// short its pushed pages are the first to be evicted.
constexpr uint64_t kMaxPushedBytes = 32 * kKiB;

constexpr size_t kMaxLocatingSteps = 2;  // Each can hold a segment of the index for every file.
constexpr uint64_t kBytesPerPlannedFile = 256;

// A step needs all its stores, and a reader only one.
constexpr Duration kReadersPatience = 2s;

constexpr Duration kStepIdleBeforeEviction = 2s;
constexpr Duration kStepIdleBeforeEvictionAhead = 20s;  // Of a step that a reader may yet come to.
constexpr Duration kIdleBeforeExpiry = 60s;

}  // namespace

Planner::Planner(EventLoop& loop, FileReader& reader, KernelCache& kernel, Open open,
                 Options options)
    : reader_(reader),
      kernel_(kernel),
      open_(std::move(open)),
      options_(options),
      table_(options.plan_bytes),
      steps_(reader.cache().budget(), options.fetched_bytes),
      resume_(loop),
      patience_(loop),
      pushers_(loop, kPlanPushThreads) {}

size_t Planner::append(const PlanTable::Key& key, std::span<const ReadPlan::File> files) {
  const size_t taken = table_.append(key, files, Clock::now());
  if (taken > 0) {
    const std::shared_ptr<ReadPlan> plan = table_.plans().at(key);
    top_up(plan, plan->lead());
  }
  return taken;
}

// What it has fetched stays for a while, since workers may still be reading their last batches.
void Planner::cancel(const PlanTable::Key& key) {
  table_.remove(key);
}

void Planner::refresh(uint64_t page_cache_room_bytes, uint64_t breadth) {
  room_bytes_ = page_cache_room_bytes;
  breadth_ = breadth;
  table_.forget_old(Clock::now());
  while (const SharedStep step = steps_.evict([](const Step&) { return kIdleBeforeExpiry; })) {
    drop(step, ReadPlan::State::waiting);
  }
}

void Planner::top_up(const std::shared_ptr<ReadPlan>& plan, ReadPlan::Place from) {
  const Deadline now = Clock::now();
  const uint64_t share =
      std::min(options_.fetched_bytes, room_bytes_ / kRoomPerWindow) / table_.active_count(now);
  const uint64_t window = std::min(
      {plan->window_bytes(now), kMaxWindowBytes * breadth_, std::max<uint64_t>(share, kMiB)});
  for (auto files = plan->next_step(from, window); !files.empty();
       files = plan->next_step(from, window)) {
    uint64_t bytes = 0;
    for (const auto& [place, file] : files) {
      bytes += round_up(file.bytes, kPageBytes) + kBytesPerPlannedFile;
    }
    const auto version = open_(files.front().second.inode);
    if (!version || !make_room(bytes)) {
      for (const auto& [place, file] : files) {
        plan->mark(place, ReadPlan::State::waiting);
      }
      return;
    }
    const auto step = std::make_shared<Step>(++last_step_);
    step->plan = plan;
    step->origin = from;
    step->version = *version;
    for (const auto& [place, file] : files) {
      // One that another plan has asked for comes only once.
      if (held_.try_emplace(file.inode, step, step->members.size()).second) {
        step->members.push_back({place, file});
      } else {
        plan->mark(place, ReadPlan::State::passed);
      }
    }
    steps_.add(step, bytes);
    check(step);
    if (step->members.empty()) {
      resume_soon(*step);
      return;
    }
  }
}

// For a step of which some files have taken none of the window.
void Planner::resume_soon(const Step& step) {
  resumptions_.emplace_back(step.plan, step.origin);
  resume_.start(0s, [this] {
    for (const auto& [weak, from] : std::exchange(resumptions_, {})) {
      if (const auto plan = weak.lock()) {
        top_up(plan, from);
      }
    }
  });
}

bool Planner::make_room(uint64_t bytes) {
  while (!steps_.budget().has_room(bytes) || !reader_.cache().make_room(bytes)) {
    const SharedStep evicted = steps_.evict([](const Step& step) {
      return step.is_reached || step.plan.expired() ? kStepIdleBeforeEviction
                                                    : kStepIdleBeforeEvictionAhead;
    });
    if (!evicted) {
      return false;
    }
    drop(evicted, evicted->is_reached ? ReadPlan::State::passed : ReadPlan::State::waiting);
  }
  return true;
}

// Asks whether the kernel has its files already.
void Planner::check(const SharedStep& step) {
  step->open_questions = 1;
  for (Member& member : step->members) {
    member.awaits_kernel = kernel_.ask_if_cached(member.file.inode);
    step->open_questions += member.awaits_kernel ? 1 : 0;
  }
  on_checked(step);
}

void Planner::on_cached(uint64_t inode, bool is_cached) {
  const auto found = held_.find(inode);
  if (found == held_.end()) {
    return;  // An earlier worker asked.
  }
  const auto [step, number] = found->second;
  if (Member& member = step->members[number]; std::exchange(member.awaits_kernel, false)) {
    if (is_cached) {
      release(*step, member, ReadPlan::State::passed);
    }
    on_checked(step);
  }
}

void Planner::on_checked(const SharedStep& step) {
  if (--step->open_questions > 0) {
    return;
  }
  if (!std::ranges::all_of(step->members, &Member::is_held)) {
    resume_soon(*step);
  }
  for (Member& member : step->members) {
    step->bytes += member.is_held ? member.file.bytes : 0;
  }
  step->phase = Step::Phase::queued;
  if (step->bytes == 0) {
    drop(step, ReadPlan::State::passed);
  } else if (!step->is_awaited()) {
    queue_.push_back(step);
    load_queued();
  } else {
    load(step);
  }
}

void Planner::load_queued() {
  while (!queue_.empty() && locating_steps_ < kMaxLocatingSteps &&
         loading_.used_bytes() < kMaxPlanLoadingBytes * breadth_) {
    const SharedStep next = std::move(queue_.front());
    queue_.pop_front();
    if (next->phase == Step::Phase::queued) {
      load(next);
    }
  }
}

void Planner::load(const SharedStep& step) {
  step->phase = Step::Phase::loading;
  step->open_questions = 1;
  step->loading = loading_.charge(step->bytes);
  ++locating_steps_;
  for (Member& member : step->members) {
    if (!member.is_held) {
      continue;
    }
    ++step->open_questions;
    const auto position = static_cast<uint32_t>(member.file.inode - step->version->first_inode);
    step->version->index->query(
        [position](IndexView& view) { return view.at(position); }, Clock::now() + options_.timeout,
        lifetime_.guard([this, step, &member](const Result<Node>& node) {
          if (node) {
            const uint64_t begin = node->entry().data();
            member.ranges = node->home->ranges(begin, begin + member.file.bytes);
          }
          if (on_located(step)) {
            load_queued();
          }
        }));
  }
  on_located(step);
}

// True once it has all its answers.
bool Planner::on_located(const SharedStep& step) {
  if (--step->open_questions > 0) {
    return false;
  }
  --locating_steps_;
  std::vector<BlobRange> ranges;
  for (Member& member : step->members) {
    if (member.is_held && member.ranges.empty()) {
      step->loading = {};
      drop(step, ReadPlan::State::asked);
      return true;
    }
    std::ranges::move(std::exchange(member.ranges, {}), std::back_inserter(ranges));
  }
  reader_.source()(
      step->version->index->version().id, std::move(ranges), Lane::bulk,
      Clock::now() + options_.timeout,
      lifetime_.guard([this, step](const Result<Buffer>& data) { on_loaded(step, data); }));
  return true;
}

void Planner::on_loaded(const SharedStep& step, const Result<Buffer>& data) {
  step->loading = {};
  if (data) {
    bytes_fetched_ += step->bytes;
    size_t start = 0;
    for (Member& member : step->members) {
      if (member.is_held) {
        member.data =
            data->slice(std::exchange(start, start + member.file.bytes), member.file.bytes);
      }
      if (member.read_bytes >= member.file.bytes) {
        release(*step, member, ReadPlan::State::passed);
      }
    }
    step->phase = Step::Phase::pushing;
    step->wake();
    push(step);
  } else {
    // Each file's reader then meets its own fault, if it has one.
    drop(step, ReadPlan::State::asked);
  }
  load_queued();
}

void Planner::push(const SharedStep& step) {
  const auto plan = step->plan.lock();
  std::vector<std::tuple<size_t, uint64_t, Buffer>> files;
  bool has_marker = step->is_reached;
  for (size_t i = 0; plan && plan->wants_pushes() && i < step->members.size(); ++i) {
    const Member& member = step->members[i];
    if (member.is_held && std::exchange(has_marker, true) && member.read_bytes == 0 &&
        member.file.bytes <= kMaxPushedBytes) {
      files.emplace_back(i, member.file.inode, member.data);
    }
  }
  if (files.empty()) {
    settle(step);
    return;
  }
  pushers_.submit<std::vector<size_t>>(
      [&kernel = kernel_, files = std::move(files)] {
        std::vector<size_t> pushed;
        for (const auto& [number, inode, data] : files) {
          if (kernel.store(inode, data.bytes())) {
            pushed.push_back(number);
          }
        }
        return pushed;
      },
      [this, step](const Result<std::vector<size_t>>& pushed) {
        for (const size_t number : *pushed) {
          bytes_pushed_ += step->members[number].file.bytes;
          release(*step, step->members[number], ReadPlan::State::pushed);
        }
        settle(step);
      });
}

// A few files must not keep the memory of the whole step.
void Planner::settle(const SharedStep& step) {
  uint64_t bytes = 0;
  for (const Member& member : step->members) {
    bytes += member.is_held ? round_up(member.file.bytes, kPageBytes) : 0;
  }
  if (bytes == 0) {
    drop(step, ReadPlan::State::passed);
    return;
  }
  if (bytes < step->bytes / 2) {
    step->charge.resize(bytes + (step->members.size() * kBytesPerPlannedFile));
    for (Member& member : step->members) {
      member.data = member.is_held ? Buffer::copy_of(member.data.bytes()) : Buffer();
    }
  }
  step->phase = Step::Phase::held;
  steps_.unpin(*step);
}

void Planner::release(Step& step, Member& member, ReadPlan::State state) {
  if (std::exchange(member.is_held, false)) {
    member.data = {};
    held_.erase(member.file.inode);
    if (const auto plan = step.plan.lock()) {
      plan->mark(member.place, state);
    }
  }
}

// `state` is for the files that it still holds.
void Planner::drop(const SharedStep& step, ReadPlan::State state) {
  for (Member& member : step->members) {
    release(*step, member, state);
  }
  step->phase = Step::Phase::held;
  step->charge = {};
  steps_.erase(*step);
  step->wake();
}

void Planner::release_late_readers() {
  for (; !awaited_.empty() && awaited_.front().first <= Clock::now(); awaited_.pop_front()) {
    if (const SharedStep step = awaited_.front().second.lock()) {
      step->is_late = true;
      step->wake();
    }
  }
  if (!awaited_.empty()) {
    patience_.start(kReadersPatience / 4, [this] { release_late_readers(); });
  }
}

// Gives whether a plan that is being followed has the file.
bool Planner::note_miss(uint64_t inode) {
  bool is_planned = false;
  for (const auto& [key, plan] : table_.plans()) {
    if (const auto place = plan->find(inode)) {
      if (plan->on_miss(*place, Clock::now())) {
        top_up(plan, *place);
      }
      is_planned = is_planned || plan->is_trusted();
    }
  }
  return is_planned;
}

void Planner::read(const std::shared_ptr<OpenVersion>& version, FileReader::Request request,
                   Callback<std::vector<Buffer>> done) {
  const uint64_t inode = version->first_inode + request.file.position;
  const auto found = held_.find(inode);
  if (found == held_.end()) {
    request.is_planned = request.offset == 0 && note_miss(inode);
    reader_.read(*version, request, std::move(done));
    return;
  }
  const auto [step, number] = found->second;
  Member& member = step->members[number];
  const bool is_first = !std::exchange(step->is_reached, true);
  steps_.touch(*step);
  if (step->phase > Step::Phase::loading || step->is_late) {
    serve(step, member, version, std::move(request), std::move(done));
  } else {
    step->wait([=, this, &member, joined = std::weak_ptr(step)] {
      serve(joined.lock(), member, version, request, done);
    });
    awaited_.emplace_back(Clock::now() + kReadersPatience, step);
    if (!patience_.running()) {
      release_late_readers();
    }
    if (step->phase == Step::Phase::queued) {
      load(step);
    }
  }
  if (const auto plan = step->plan.lock(); plan && is_first) {
    plan->on_progress(std::max<uint64_t>(step->bytes, step->members.size() * kernel_page_bytes()),
                      Clock::now());
    if (plan->is_trusted()) {
      top_up(plan, member.place);
    }
  }
}

void Planner::serve(const SharedStep& step, Member& member,
                    const std::shared_ptr<OpenVersion>& version, FileReader::Request request,
                    Callback<std::vector<Buffer>> done) {
  if (request.offset + request.length > member.data.size()) {
    request.is_planned = true;
    reader_.read(*version, request, std::move(done));
  } else {
    done(std::vector{member.data.slice(request.offset, request.length)});
    if (request.file.entry().size() > member.file.bytes) {
      reader_.read_ahead(*version, request, member.file.bytes);
    }
  }
  member.read_bytes += std::min(request.length, minus_or_zero(member.file.bytes, request.offset));
  if (member.is_held && member.read_bytes >= member.file.bytes &&
      step->phase > Step::Phase::loading) {
    release(*step, member, ReadPlan::State::passed);
    if (step->phase == Step::Phase::held && std::ranges::none_of(step->members, &Member::is_held)) {
      drop(step, ReadPlan::State::passed);
    }
  }
}

}  // namespace stokefs
