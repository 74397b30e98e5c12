#include "transfer/drain/drain.h"

#include <cstdlib>

#include "core/backoff.h"
#include "core/signals.h"
#include "core/text.h"
#include "meta/protocol/protocol.h"
#include "transfer/drain/audit.h"
#include "transfer/drain/mirrors.h"
#include "transfer/drain/reconcile.h"

namespace stokefs::drain {
namespace {

using scratch::BlockingVolume;
using scratch::ListedVolume;
using scratch::Waiting;

constexpr Duration kIdlePause = 200ms;
constexpr Duration kWaitingPause = 50ms;
constexpr Duration kFirstRetryPause = 400ms;
constexpr Duration kLongestRetryPause = 5s;
constexpr Duration kTargetPatience = 10s;  // Then the failure is reported, and the round repeated.
constexpr Duration kRepeatedWarning = 60s;

std::string retry_notice(const Error& error) {
  if (error.code == Errc::diverged) {
    return error.message;
  }
  const std::string cause = error.message.substr(0, error.message.find('\n'));
  return cause.substr(0, cause.find_last_not_of('.') + 1) + "; trying again";
}

class Drainer {
 public:
  Drainer(BlockingVolume& client, const DrainOptions& options, Progress& progress)
      : client_(client), options_(options), progress_(progress) {}

  Result<Drained> run() {
    while (true) {
      const Result<bool> is_done = take_turn();
      TRY(client_.cancel_token().check());
      Counters& counters = *options_.counters;
      counters.files = drained_.files;
      counters.bytes = drained_.bytes;
      counters.failures += is_done ? 0 : 1;
      counters.is_failing = !is_done;
      if (is_done && *is_done) {
        return drained_;
      }
      if (!is_done) {
        TRY(bear(is_done.error()));
      }
    }
  }

  [[nodiscard]] const Drained& drained() const { return drained_; }

 private:
  // A grant that only reads cannot ask for a check of the target.
  [[nodiscard]] bool is_served(const ListedVolume& listed) const {
    const auto& [volume, state] = listed;
    return state.waiting == Waiting::served ||
           (state.is_read_only &&
            (volume.changes == 0 || volume.drained >= client_.volume().clock));
  }

  Result<bool> take_turn() {
    const Result<ListedVolume> listed = client_.state(waiter_);
    is_shut_out_ = !listed && listed.error().code == Errc::denied;
    const auto [volume, state] = TRY(Result(listed));
    if (volume.is_restoring && volume.drained == 0) {
      if (!options_.follows) {
        progress_.warn("the volume has not been restored to the end, so it has nothing to drain");
      }
      TRY(client_.cancel_token().pause(kIdlePause));
      return !options_.follows;  // Nothing can have been written.
    }
    if (!options_.follows && is_served(*listed)) {
      if (state.unclosed_files > 0) {
        progress_.warn(
            fmt::format("changes to {} have not been closed or synced, and are not drained",
                        count_of(state.unclosed_files, "file")));
      }
      return true;
    }
    if (state.waiting == Waiting::refused) {
      return Error{Errc::diverged, state.drain_error};
    }
    // It may still wait for the owner's drainer.
    Result<void> allowed = check_may_drain(*listed);
    if (allowed && !options_.follows) {  // One that follows reports it to the volume's users.
      allowed = check_only_target(volume);
    }
    if (!allowed && (options_.follows || state.drainer_host.empty())) {
      is_shut_out_ = true;
      return allowed.error();
    }
    const Result<void> joined = allowed ? client_.join() : Error(Errc::busy);
    if (!joined && joined.error().code != Errc::busy) {
      is_shut_out_ = joined.error().code == Errc::denied;
      return joined.error();
    }
    if (!joined && !state.drain_error.empty() && !options_.follows) {
      return Error{Errc::io, state.drain_error};
    }
    if (joined &&
        (!has_seen_target_ || volume.is_restoring || volume.changes > 0 || state.has_waiters)) {
      TRY(work_and_report());
    }
    if (failing_since_) {
      progress_.warn("the drain is going on again");
    }
    failing_since_.reset();
    backoff_.reset();
    if (!joined || options_.follows) {
      TRY(client_.cancel_token().pause(options_.follows ? kIdlePause : kWaitingPause));
    }
    return false;
  }

  Result<void> work_and_report() {
    const Result<void> outcome = work();
    if (!outcome) {
      Error error = outcome.error().within("cannot drain to " + quote(client_.volume().target));
      TRY(client_.ask(scratch::kReportFailure,
                      {.text = error.message, .is_final = error.code == Errc::diverged}));
      has_seen_target_ = false;
      return error;
    }
    if (!std::exchange(has_seen_target_, true)) {
      TRY(client_.ask(scratch::kReportFailure, {}));
    }
    return {};
  }

  Result<void> work() {
    // Anew each time, since credentials are renewed in their files.
    const Duration patience = std::min(options_.timeout, kTargetPatience);
    const auto target =
        TRY(open_target(client_.volume(), patience, client_.cancel_token(), progress_));
    const Context context{client_, *target, progress_, patience};
    const Reconciled reconciled = TRY(reconcile(context));
    if (TRY(client_.ask(scratch::kDescribe, {})).changes > 0) {
      TRY(run_round(context, reconciled.head, drained_));
    }
    return TRY(client_.ask(scratch::kBeginCheck, {})).holds ? check_target(context)
                                                            : Result<void>();
  }

  Result<void> check_target(const Context& context) {
    const scratch::VolumeData volume = TRY(client_.ask(scratch::kDescribe, {}));
    const std::vector<std::string> missing = TRY(find_missing(context, volume));
    if (!missing.empty()) {
      if (standing_of(volume, TRY(RecordLog(context.target).peek())) != Standing::in_step) {
        return {};  // Another volume has deleted them, as the next turn will find.
      }
      progress_.warn(
          fmt::format("the target has lost {}{}, which is copied again", quote(missing.front()),
                      missing.size() > 1 ? fmt::format(" and {} more", missing.size() - 1) : ""));
      TRY(note_missing(client_, missing));
    }
    TRY(client_.ask(scratch::kEndCheck, {.holds = missing.empty()}));
    return {};
  }

  // Reports a failure and waits to try again, unless that is no use.
  Result<void> bear(const Error& error) {
    const Deadline now = Clock::now();
    const bool is_new = !failing_since_ || error.message != last_failure_;
    const Deadline since = failing_since_.value_or(now);
    failing_since_ = since;
    if (error.code == Errc::stale || is_shut_out_ ||
        (!options_.follows && (error.code == Errc::timed_out || error.code == Errc::diverged ||
                               now - since >= options_.timeout))) {
      return error;
    }
    if (is_new || now - warned_ > kRepeatedWarning) {
      progress_.warn(retry_notice(error));
      last_failure_ = error.message;
      warned_ = now;
    }
    return client_.cancel_token().pause(backoff_.next());
  }

  BlockingVolume& client_;
  const DrainOptions& options_;
  Progress& progress_;
  Drained drained_;
  Id waiter_ = options_.follows ? Id() : Id::random();
  bool has_seen_target_ = false;
  bool is_shut_out_ = false;  // By its grant, or by that of the volume's owner.
  std::optional<Deadline> failing_since_;
  std::string last_failure_;
  Deadline warned_;
  Backoff backoff_{kFirstRetryPause, std::min(kLongestRetryPause, options_.timeout)};
};

}  // namespace

Result<void> check_drains(const scratch::VolumeData& volume) {
  if (volume.target.empty()) {
    return fail(Errc::invalid,
                "the volume {} drains nowhere.\nOnly one that was created with --drain-to does.",
                volume.name);
  }
  return {};
}

Result<void> check_may_drain(const ListedVolume& listed) {
  if (!listed.state.has_unagreed_target || listed.state.is_read_only ||
      std::getenv("STOKEFS_ONLY_TARGET") != nullptr) {
    return {};
  }
  const scratch::VolumeData& volume = listed.record;
  const bool has_endpoint = !volume.endpoint.empty();
  return fail(
      Errc::denied,
      "another user has chosen {}{} as the target of {}, and you would read and write there "
      "with your own rights.\nTo agree, name it in place of TARGET: stokefs scratch create {} "
      "--drain-to "
      "TARGET{}{}",
      quote(volume.target), has_endpoint ? " at " + quote(volume.endpoint) : "", volume.name,
      volume.name, has_endpoint ? " --endpoint URL" : "",
      volume.drains_deletes ? " --drain-deletes" : "");
}

Result<Drained> drain(ClusterFile cluster, const DrainOptions& options, Progress& progress) {
  cluster.credential.self.is_background = true;
  CancelToken cancel_token;
  const BlockingVolume::Options reach{.cluster = std::move(cluster),
                                      .volume = options.volume,
                                      .role = scratch::Role::drainer,
                                      .timeout = options.timeout,
                                      .stopped_by_signals = &cancel_token};
  auto opened = BlockingVolume::open(reach, cancel_token);
  const auto is_away = [&] { return !opened && opened.error().code == Errc::timed_out; };
  if (options.follows && is_away()) {
    progress.warn(retry_notice(opened.error()));
  }
  for (; options.follows && is_away(); opened = BlockingVolume::open(reach, cancel_token)) {
    if (take_stop_signal()) {
      return Drained();
    }
  }
  const auto client = TRY(std::move(opened));
  TRY(check_drains(client->volume()));
  Drainer drainer(*client, options, progress);
  auto drained = drainer.run();
  if (!drained && options.follows &&
      (cancel_token.is_cancelled() || drained.error().code == Errc::stale)) {
    return drainer.drained();
  }
  return drained;
}

}  // namespace stokefs::drain
