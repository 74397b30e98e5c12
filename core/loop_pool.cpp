#include "core/loop_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "core/loop_thread.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxLoops = 64;
constexpr Duration kLoadInterval = 50ms;
constexpr unsigned kFullShare = 8;

// In cores for each loop. A loop is added above the first, and one is left idle if the others would
// then stay below the second.
constexpr double kHighLoad = 0.8;
constexpr double kLowLoad = 0.6;

size_t allowed_cores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : kMaxLoops;
}

// What the clock has gained since `last`, which it brings up to date.
Duration advance(clockid_t clock, Duration& last) {
  timespec now{};
  clock_gettime(clock, &now);
  const Duration before = std::exchange(last, (now.tv_sec * 1s) + (now.tv_nsec * 1ns));
  return last - before;
}

bool starts(LoopThread& thread, const LoopThread::Body& body) {
  try {
    return static_cast<bool>(thread.start(body));
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

struct LoopPool::Helper {
  clockid_t cpu_clock{};
  Duration cpu_time{};
  LoopThread thread;
};

Result<size_t> LoopPool::fixed_size() {
  const char* setting = std::getenv("STOKEFS_LOOPS");
  if (setting == nullptr || *setting == '\0') {
    return 0;
  }
  const size_t count = parse_number<size_t>(setting).value_or(0);
  if (count < 1 || count > kMaxLoops) {
    return fail(Errc::invalid,
                "STOKEFS_LOOPS is {}.\nSet it to a number from 1 to {}, or unset it.",
                quote(setting), kMaxLoops);
  }
  return count;
}

LoopPool::LoopPool(EventLoop& owner) : owner_(owner), owner_share_(kFullShare) {
  const Result<size_t> fixed = fixed_size();  // EventLoop::create has refused a wrong one.
  fixed_size_ = fixed ? *fixed : 0;
  max_size_ = fixed_size_ > 0 ? fixed_size_ : std::min(allowed_cores(), kMaxLoops);
}

LoopPool::~LoopPool() = default;

EventLoop& LoopPool::loop(size_t number) const {
  return number == 0 ? owner_ : helpers_.at(number - 1)->thread.loop();
}

size_t LoopPool::next(size_t& turn) {
  if (const Deadline now = Clock::now(); max_size_ > 1 && now - measured_ >= kLoadInterval) {
    measure(now);
  }
  if (++turn % size_ == 0 && ++owner_turns_ % kFullShare >= owner_share_) {
    ++turn;
  }
  return turn % size_;
}

void LoopPool::measure(Deadline now) {
  const std::chrono::duration<double> passed = now - std::exchange(measured_, now);
  const double owner_load = advance(CLOCK_THREAD_CPUTIME_ID, owner_cpu_time_) / passed;
  double load = owner_load;
  for (const auto& helper : helpers_) {
    load += advance(helper->cpu_clock, helper->cpu_time) / passed;
  }
  const auto loops = static_cast<double>(size_);
  if (owner_load > load / loops) {
    owner_share_ = std::max(owner_share_, 1U) - 1;
  } else {
    owner_share_ = std::min(owner_share_ + 1, kFullShare);
  }
  if (fixed_size_ > 0) {
    resize(fixed_size_);
  } else if (load > kHighLoad * loops) {
    resize(size_ + 1);
  } else if (load < kLowLoad * (loops - 1)) {
    resize(size_ - 1);
  }
}

// If the system refuses a loop, the pool makes do with those that it has.
void LoopPool::resize(size_t wanted) {
  while (helpers_.size() + 1 < std::min(wanted, max_size_)) {
    auto helper = std::make_unique<Helper>();
    const auto body = [&clock = helper->cpu_clock](const LoopThread::Run& run) -> Result<void> {
      pthread_getcpuclockid(pthread_self(), &clock);
      run(*TRY(EventLoop::create()));
      return {};
    };
    if (starts(helper->thread, body)) {
      helpers_.push_back(std::move(helper));
    } else {
      max_size_ = helpers_.size() + 1;
    }
  }
  size_ = std::min(wanted, max_size_);
}

}  // namespace stokefs
