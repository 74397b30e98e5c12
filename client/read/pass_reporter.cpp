#include "client/read/pass_reporter.h"

#include <algorithm>

namespace stokefs {
namespace {

// Longer than the pauses of a job for a checkpoint or an evaluation usually are.
constexpr Duration kPauseThatEndsPass = 60s;
constexpr Duration kShortPause = 1s;

// The first rank to begin, or to go on after a pause, is alone for a moment. It asks often at
// first, since it fetches for all the others until it hears of them.
constexpr Duration kShortestInterval = 10ms;
constexpr Duration kUsualInterval = 200ms;
constexpr int kIntervalsSinceResuming = 8;
constexpr uint32_t kFewMounts = 3;
constexpr Duration kIntervalPerMount = 4ms;

constexpr Duration kAnswerPatience = 1s;

}  // namespace

Cohort PassReporter::on_miss(Deadline now) {
  const Duration pause = now - std::exchange(last_miss_, now);
  if (misses_ == 0 || pause > kPauseThatEndsPass) {
    began_ = now;
    misses_ = report_.misses = 0;
    cohort_ = {.mounts = Cohort::kUnknown};
  }
  if (pause > kShortPause) {
    resumed_ = now;
  }
  // The others judge its pace by its last report, which must not fall far behind.
  const bool has_doubled = ++misses_ >= 2 * report_.misses;
  if (!is_sending_ && (has_doubled || now - last_sent_ >= interval(now))) {
    send(now);
  }
  return cohort_;
}

Duration PassReporter::interval(Deadline now) const {
  if (cohort_.mounts > kFewMounts && cohort_.mounts != Cohort::kUnknown) {
    return std::max(kUsualInterval, kIntervalPerMount * cohort_.mounts);
  }
  return std::clamp((now - resumed_) / kIntervalsSinceResuming, kShortestInterval, kUsualInterval);
}

void PassReporter::send(Deadline now) {
  is_sending_ = true;
  last_sent_ = now;
  report_.misses = misses_;
  report_.age_ms = (now - began_) / 1ms;
  meta_.call(meta_rpc::kReportPass, report_, now + kAnswerPatience,
             [self = shared_from_this()](const Result<Reply<wire::CohortData>>& reply) {
               self->is_sending_ = false;
               if (reply) {
                 self->cohort_ = {reply->body.mounts, reply->body.spare_bytes_per_s};
               } else if (self->cohort_.mounts == Cohort::kUnknown) {
                 self->cohort_ = {};  // A node alone stays fast while the service is away.
               }
             });
}

}  // namespace stokefs
