#include "fs/plan/planner.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kPushThreads = 2;

// For each store.
constexpr uint64_t kMaxWindowBytes = 64 * kMiB;
constexpr uint64_t kMaxLoadingBytes = 8 * kMiB;

// What is pushed must stay in the page cache until its turn.
constexpr uint64_t kRoomPerWindow = 8;

constexpr uint64_t kBytesPerMember = 256;
constexpr Duration kIdleBeforeEviction = 2s;
constexpr Duration kIdleBeforeExpiry = 60s;

}  // namespace

Planner::Planner(EventLoop& loop, FileReader& reader, KernelCache& kernel, Open open,
                 Options options)
    : reader_(reader),
      kernel_(kernel),
      open_(std::move(open)),
      options_(options),
      table_(options.plan_bytes),
      resume_(loop),
      pushers_(loop, kPushThreads) {}

size_t Planner::append(const PlanTable::Key& key, std::span<const Plan::File> files) {
  const size_t taken = table_.append(key, files, Clock::now());
  if (taken > 0) {
    const std::shared_ptr<Plan> plan = table_.plans().at(key);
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
  const Deadline now = Clock::now();
  table_.forget_old(now);
  while (!steps_.empty() && steps_.oldest()->phase == Step::Phase::held &&
         now - steps_.oldest()->last_used > kIdleBeforeExpiry) {
    drop(SharedStep(steps_.oldest()));
  }
}

void Planner::top_up(const std::shared_ptr<Plan>& plan, Plan::Place from) {
  const Deadline now = Clock::now();
  const uint64_t share =
      std::min(options_.fetched_bytes, room_bytes_ / kRoomPerWindow) / table_.active_count(now);
  const uint64_t window = std::min(
      {plan->window_bytes(now), kMaxWindowBytes * breadth_, std::max<uint64_t>(share, kMiB)});
  for (auto files = plan->next_step(from, window); !files.empty();
       files = plan->next_step(from, window)) {
    uint64_t bytes = 0;
    for (const auto& [place, file] : files) {
      bytes += round_up(file.bytes, kPageBytes) + kBytesPerMember;
    }
    const auto version = open_(files.front().second.inode);
    const auto step = std::make_shared<Step>(Step{.number = ++last_step_,
                                                  .plan = plan,
                                                  .origin = from,
                                                  .charge = version ? reserve(bytes) : nullptr,
                                                  .last_used = now});
    if (!step->charge) {
      for (const auto& [place, file] : files) {
        plan->mark(place, Plan::State::waiting);
      }
      return;
    }
    step->version = *version;
    for (const auto& [place, file] : files) {
      // One that another plan has asked for comes only once.
      if (held_.try_emplace(file.inode, step, step->members.size()).second) {
        step->members.push_back({place, file});
      } else {
        plan->mark(place, Plan::State::passed);
      }
    }
    steps_.put(step->number, step);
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

// Null if there is no room.
std::shared_ptr<void> Planner::reserve(uint64_t bytes) {
  while (true) {
    if (auto charge =
            *reserved_bytes_ + bytes <= options_.fetched_bytes ? reader_.reserve(bytes) : nullptr) {
      *reserved_bytes_ += bytes;
      return {this, [charge = std::move(charge), reserved = reserved_bytes_, bytes](void*) {
                *reserved -= bytes;
              }};
    }
    if (steps_.empty() || steps_.oldest()->phase != Step::Phase::held ||
        Clock::now() - steps_.oldest()->last_used < kIdleBeforeEviction) {
      return nullptr;
    }
    drop(SharedStep(steps_.oldest()));
  }
}

// Finds where its files lie, and whether the kernel has them already.
void Planner::check(const SharedStep& step) {
  step->open_checks = step->members.size() + 1;
  for (Member& member : step->members) {
    member.awaits_kernel = kernel_.ask_if_cached(member.file.inode);
    step->open_checks += member.awaits_kernel ? 1 : 0;
    const auto position = static_cast<uint32_t>(member.file.inode - step->version->first_inode);
    step->version->index->query([position](IndexView& view) { return view.at(position); },
                                Clock::now() + options_.timeout,
                                [this, step, &member](const Result<Node>& node) {
                                  member.node = node ? *node : Node();
                                  on_checked(step);
                                });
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
      release(*step, member, Plan::State::passed);
    }
    on_checked(step);
  }
}

void Planner::on_checked(const SharedStep& step) {
  if (--step->open_checks > 0) {
    return;
  }
  if (!std::ranges::all_of(step->members, &Member::is_held)) {
    resume_soon(*step);
  }
  for (Member& member : step->members) {
    if (!member.node.home) {
      release(*step, member, Plan::State::passed);
    }
    step->bytes += member.is_held ? member.file.bytes : 0;
  }
  step->phase = Step::Phase::queued;
  if (step->bytes == 0) {
    drop(step);
  } else if (step->waiting.empty()) {
    queue_.push_back(step);
    load_queued();
  } else {
    load(step);
  }
}

void Planner::load_queued() {
  for (; !queue_.empty() && loading_bytes_ < kMaxLoadingBytes * breadth_; queue_.pop_front()) {
    if (queue_.front()->phase == Step::Phase::queued) {
      load(queue_.front());
    }
  }
}

void Planner::load(const SharedStep& step) {
  std::vector<BlobRange> ranges;
  for (Member& member : step->members) {
    if (const Node node = std::move(member.node); member.is_held) {
      const uint64_t begin = node.entry().data();
      std::ranges::move(node.home->ranges(begin, begin + member.file.bytes),
                        std::back_inserter(ranges));
    }
  }
  step->phase = Step::Phase::loading;
  loading_bytes_ += step->bytes;
  reader_.source()(step->version->index->version().id, std::move(ranges), Lane::bulk,
                   Clock::now() + options_.timeout,
                   [this, step](const Result<Buffer>& data) { on_loaded(step, data); });
}

void Planner::on_loaded(const SharedStep& step, const Result<Buffer>& data) {
  loading_bytes_ -= step->bytes;
  if (data) {
    bytes_fetched_ += step->bytes;
    size_t start = 0;
    for (Member& member : step->members) {
      if (member.is_held) {
        member.data =
            data->slice(std::exchange(start, start + member.file.bytes), member.file.bytes);
      }
    }
    step->phase = Step::Phase::pushing;
    for (const Action& reader : std::exchange(step->waiting, {})) {
      reader();
    }
    push(step);
  } else {
    drop(step);  // Each file's reader then meets its own fault, if it has one.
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
        member.file.bytes < kPlannedBytesPerFile) {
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
          release(*step, step->members[number], Plan::State::pushed);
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
    drop(step);
    return;
  }
  if (auto charge = bytes < step->bytes / 2
                        ? reserve(bytes + (step->members.size() * kBytesPerMember))
                        : nullptr) {
    step->charge = std::move(charge);
    for (Member& member : step->members) {
      member.data = member.is_held ? Buffer::copy_of(member.data.bytes()) : Buffer();
    }
  }
  step->phase = Step::Phase::held;
  step->last_used = Clock::now();
  steps_.use(step->number);
}

void Planner::release(Step& step, Member& member, Plan::State state) {
  if (std::exchange(member.is_held, false)) {
    member.data = {};
    held_.erase(member.file.inode);
    if (const auto plan = step.plan.lock()) {
      plan->mark(member.place, state);
    }
  }
}

void Planner::drop(const SharedStep& step) {
  for (Member& member : step->members) {
    release(*step, member, Plan::State::asked);
  }
  step->phase = Step::Phase::held;
  step->charge.reset();
  steps_.erase(step->number);
  for (const Action& reader : std::exchange(step->waiting, {})) {
    reader();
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
  step->last_used = Clock::now();
  steps_.use(step->number);
  if (step->phase > Step::Phase::loading) {
    serve(step, member, version, std::move(request), std::move(done));
  } else {
    step->waiting.emplace_back([=, this, &member, joined = std::weak_ptr(step)] {
      serve(joined.lock(), member, version, request, done);
    });
    if (step->phase == Step::Phase::queued) {
      load(step);
    }
  }
  if (const auto plan = step->plan.lock(); plan && is_first) {
    plan->on_progress(std::max<uint64_t>(step->bytes, step->members.size() * kPageBytes),
                      Clock::now());
    top_up(plan, member.place);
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
  if (member.is_held && member.read_bytes >= member.file.bytes) {
    release(*step, member, Plan::State::passed);
    if (step->phase == Step::Phase::held && std::ranges::none_of(step->members, &Member::is_held)) {
      drop(step);
    }
  }
}

}  // namespace stokefs
