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
    : loop_(loop),
      reader_(reader),
      kernel_(kernel),
      open_(std::move(open)),
      options_(options),
      table_(options.plan_bytes),
      cache_(reader.cache(),
             {.budget_bytes = options.fetched_bytes, .loading_bytes = kMaxPlanLoadingBytes}),
      resume_(loop),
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
  cache_.expire(kIdleBeforeExpiry);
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
    if (!version || !cache_.make_room(bytes)) {
      for (const auto& [place, file] : files) {
        plan->mark(place, ReadPlan::State::waiting);
      }
      return;
    }
    const auto step = std::make_shared<Step>(loop_);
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
    step->reserved = cache_.budget().charge(bytes);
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
  if (std::ranges::any_of(step->members, &Member::is_held)) {
    unlocated_.push_back(step);
    locate_queued();
  }
}

void Planner::locate_queued() {
  while (!unlocated_.empty() && locating_steps_ < kMaxLocatingSteps) {
    const SharedStep next = std::move(unlocated_.front());
    unlocated_.pop_front();
    locate(next);
  }
}

// Asks the index where the stores have its files.
void Planner::locate(const SharedStep& step) {
  step->open_questions = 1;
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
            locate_queued();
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
  fetch(step);
  return true;
}

// Where a step fails, each file's reader meets its own fault, if it has one.
void Planner::fetch(const SharedStep& step) {
  std::vector<BlobRange> ranges;
  uint64_t bytes = 0;
  for (Member& member : step->members) {
    if (member.is_held && member.ranges.empty()) {
      release(*step, member, ReadPlan::State::asked);
    } else if (member.is_held) {
      member.offset = std::exchange(bytes, bytes + member.file.bytes);
      std::ranges::move(std::exchange(member.ranges, {}), std::back_inserter(ranges));
    }
  }
  if (bytes == 0) {
    return;
  }
  step->fetched_bytes = bytes;
  step->reserved.resize(step->members.size() * kBytesPerPlannedFile);
  const ByteStream stream{
      new_stream_name(),
      [this, id = step->version->index->version().id, ranges = std::move(ranges)](
          uint64_t, uint64_t, Lane lane, Deadline, Callback<Buffer> done) {
        reader_.source()(id, ranges, lane, Clock::now() + options_.timeout, std::move(done));
      }};
  const auto range = cache_.prefetch(
      stream, 0, bytes, {},
      [this, step](const ReadCache::SharedRange& loaded, const Result<Buffer>& data) {
        step->patience.cancel();
        adopt(step, loaded);
        if (data) {
          bytes_fetched_ += data->size();
          push(step, *data);
        } else {
          drop(*step, ReadPlan::State::asked);
        }
      });
  if (!range) {
    drop(*step, ReadPlan::State::waiting);
  } else if (range->is_loading()) {
    adopt(step, range);
  }
}

void Planner::adopt(const SharedStep& step, const ReadCache::SharedRange& range) {
  step->range = range;
  range->least_idle = [weak = std::weak_ptr(step)] {
    const SharedStep idle = weak.lock();
    return !idle || idle->is_reached || idle->plan.expired() ? kStepIdleBeforeEviction
                                                             : kStepIdleBeforeEvictionAhead;
  };
  range->on_evicted = [this, weak = std::weak_ptr(step)](bool has_expired) {
    if (const SharedStep gone = weak.lock()) {
      const bool was_skipped = gone->is_reached && !has_expired;
      drop(*gone, was_skipped ? ReadPlan::State::passed : ReadPlan::State::waiting);
    }
  };
}

void Planner::push(const SharedStep& step, const Buffer& data) {
  const auto plan = step->plan.lock();
  std::vector<std::tuple<size_t, uint64_t, Buffer>> files;
  bool has_marker = step->is_reached;
  for (size_t i = 0; plan && plan->wants_pushes() && i < step->members.size(); ++i) {
    const Member& member = step->members[i];
    if (member.is_held && std::exchange(has_marker, true) && member.read_bytes == 0 &&
        member.file.bytes <= kMaxPushedBytes) {
      files.emplace_back(i, member.file.inode, data.slice(member.offset, member.file.bytes));
    }
  }
  if (files.empty()) {
    settle(step, data);
    return;
  }
  cache_.pin(*step->range);
  pushers_.submit<std::vector<size_t>>(
      [&kernel = kernel_, files = std::move(files)] {
        std::vector<size_t> pushed;
        for (const auto& [number, inode, content] : files) {
          if (kernel.store(inode, content.bytes())) {
            pushed.push_back(number);
          }
        }
        return pushed;
      },
      [this, step, data, range = step->range](const Result<std::vector<size_t>>& pushed) {
        for (const size_t number : *pushed) {
          bytes_pushed_ += step->members[number].file.bytes;
          release(*step, step->members[number], ReadPlan::State::pushed);
        }
        settle(step, data);
        cache_.unpin(*range);
      });
}

// A few files must not keep the memory of the whole step.
void Planner::settle(const SharedStep& step, const Buffer& data) {
  uint64_t held_bytes = 0;
  for (const Member& member : step->members) {
    held_bytes += member.is_held ? member.file.bytes : 0;
  }
  if (held_bytes == 0) {
    drop(*step, ReadPlan::State::passed);
  } else if (held_bytes < data.size() / 2) {
    Buffer kept(held_bytes);
    uint64_t offset = 0;
    for (Member& member : step->members) {
      if (member.is_held) {
        copy_bytes(data.bytes().subspan(member.offset, member.file.bytes),
                   kept.bytes().subspan(offset));
        member.offset = std::exchange(offset, offset + member.file.bytes);
      }
    }
    cache_.forget(step->range->key().first);
    adopt(step, cache_.insert(new_stream_name(), std::move(kept)));
  }
}

void Planner::release(Step& step, Member& member, ReadPlan::State state) {
  if (std::exchange(member.is_held, false)) {
    held_.erase(member.file.inode);
    if (const auto plan = step.plan.lock()) {
      plan->mark(member.place, state);
    }
  }
}

// `state` is for the files that it still holds. The caller holds the step.
void Planner::drop(Step& step, ReadPlan::State state) {
  for (Member& member : step.members) {
    release(step, member, state);
  }
  if (step.range) {
    cache_.forget(step.range->key().first);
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
  const uint64_t step_bytes =
      std::max(step->fetched_bytes, step->members.size() * kernel_page_bytes());
  request.is_planned = true;
  serve(step, member, request, std::move(done));
  count_read(step, member, request);
  if (const auto plan = step->plan.lock(); plan && is_first) {
    plan->on_progress(step_bytes, Clock::now());
    if (plan->is_trusted()) {
      top_up(plan, member.place);
    }
  }
}

void Planner::serve(const SharedStep& step, const Member& member,
                    const FileReader::Request& request, Callback<std::vector<Buffer>> done) {
  const ReadCache::SharedRange range = step->range;
  if (!range || (range->is_loading() && step->is_late) ||
      request.offset + request.length > member.file.bytes) {
    reader_.read(*step->version, request, std::move(done));
    return;
  }
  const uint64_t begin = member.offset + request.offset;
  cache_.take(range, begin, begin + request.length,
              [this, version = step->version, request,
               done = std::move(done)](const Result<Buffer>& bytes) {
                if (bytes) {
                  done(std::vector{*bytes});
                } else {
                  reader_.read(*version, request, done);
                }
              });
  if (range->is_loading() && !step->patience.running()) {
    step->patience.start(kReadersPatience, lifetime_.guard([late = step.get(), range] {
      late->is_late = true;
      range->wake();
    }));
    cache_.hurry(*range);
  }
  if (request.file.entry().size() > member.file.bytes) {
    reader_.read_ahead(*step->version, request, member.file.bytes);
  }
}

// A file whose reader has come before it was located is left to that reader.
void Planner::count_read(const SharedStep& step, Member& member,
                         const FileReader::Request& request) {
  member.read_bytes += std::min(request.length, minus_or_zero(member.file.bytes, request.offset));
  if (step->range && member.read_bytes < member.file.bytes) {
    return;
  }
  release(*step, member, ReadPlan::State::passed);
  if (std::exchange(member.awaits_kernel, false)) {
    on_checked(step);
  } else if (std::ranges::none_of(step->members, &Member::is_held)) {
    drop(*step, ReadPlan::State::passed);
  }
}

}  // namespace stokefs
