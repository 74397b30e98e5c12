#include "store/server/checker.h"

#include "core/log.h"

namespace stokefs {
namespace {

constexpr size_t kChecksAtOnce = 2;
constexpr size_t kMaxSuspects = 4096;
constexpr size_t kRememberedDamage = 65536;
constexpr size_t kRememberedDrops = 16384;
constexpr Duration kQuietTime = 10s;

}  // namespace

wire::CopyReportData report_of(const Examined& found) {
  return {.blob = found.blob,
          .state = found.verdict ? wire::CopyState::sound : wire::CopyState::damaged,
          .upload = found.upload,
          .stored_bytes = found.stored_bytes};
}

void Checker::suspect(const Id& blob) {
  const Deadline* reported = damaged_.use(blob);
  if (order_.size() < kMaxSuspects && !waiting_.contains(blob) && !files_.was_removed(blob) &&
      (reported == nullptr || Clock::now() - *reported > kQuietTime)) {
    check(blob, false, [](const Result<void>&) {});
  }
}

void Checker::check(const Id& blob, bool is_doubted, Callback<void> done) {
  const auto [place, is_new] = waiting_.try_emplace(blob);
  place->second.is_doubted |= is_doubted;
  place->second.callers.push_back(std::move(done));
  if (is_new) {
    order_.push_back(blob);
    start_next();
  }
}

void Checker::after_drop(const Id& blob) {
  dropped_.put(blob, true);
  if (dropped_.size() > kRememberedDrops) {
    dropped_.erase_oldest();
  }
  // A write may have ended during the drop.
  files_.examine({blob}, Depth::header, lifetime_.guard([this](const std::vector<Examined>& found) {
    if (found.front().stored_bytes > 0) {
      after_put(found.front().blob);
    }
  }));
}

void Checker::after_put(const Id& blob) {
  if (dropped_.use(blob) != nullptr) {
    dropped_.erase(blob);
    check(blob, true, [](const Result<void>&) {});
  }
}

void Checker::start_next() {
  if (order_.empty() || running_ == kChecksAtOnce) {
    return;
  }
  ++running_;
  const Id blob = order_.front();
  order_.pop_front();
  files_.examine({blob}, Depth::whole,
                 lifetime_.guard([this, waiting = waiting_.extract(blob).mapped()](
                                     const std::vector<Examined>& found) {
                   --running_;
                   judge(found.front(), waiting.is_doubted);
                   start_next();
                   for (const Callback<void>& caller : waiting.callers) {
                     caller(found.front().verdict);
                   }
                 }));
}

void Checker::judge(const Examined& found, bool is_doubted) {
  const bool was_damaged = damaged_.use(found.blob) != nullptr;
  if (!found.verdict || was_damaged || is_doubted) {
    report_(report_of(found));
  }
  if (found.verdict) {
    damaged_.erase(found.blob);
    return;
  }
  // A client may just be asking for a blob that has moved.
  if (!was_damaged && (found.stored_bytes > 0 || is_doubted)) {
    log::warning("blob {} is damaged: {}", found.blob.hex(), found.verdict.error().message);
  }
  has_news_ |= !was_damaged;
  damaged_.put(found.blob, Clock::now());
  if (damaged_.size() > kRememberedDamage) {
    damaged_.erase_oldest();
  }
}

}  // namespace stokefs
