#include "fs/drain/drain.h"

#include "core/signals.h"
#include "core/text.h"

namespace stokefs::drain {
namespace {

using namespace scratch;

constexpr Duration kIdlePause = 200ms;
constexpr Duration kReadyPause = 20ms;
constexpr Duration kLongestRetryPause = 5s;
constexpr Duration kTargetPatience = 10s;  // Then the failure is reported, and the round repeated.
constexpr Duration kRepeatedWarning = 60s;

std::string retry_notice(const Error& error) {
  const std::string cause = error.message.substr(0, error.message.find('\n'));
  return cause.substr(0, cause.find_last_not_of('.') + 1) + "; trying again";
}

class Drainer {
 public:
  Drainer(Remote& remote, const DrainOptions& options, Progress& progress)
      : remote_(remote), options_(options), progress_(progress) {}

  Result<Drained> run() {
    while (true) {
      const Result<bool> is_done = take_turn();
      TRY(remote_.halt().check());
      Standing& standing = *options_.standing;
      standing.files = drained_.files;
      standing.bytes = drained_.bytes;
      standing.failures += is_done ? 0 : 1;
      standing.is_failing = !is_done;
      if (is_done && *is_done) {
        return drained_;
      }
      TRY(is_done ? Result<void>() : bear(is_done.error()));
    }
  }

  [[nodiscard]] const Drained& drained() const { return drained_; }

 private:
  Result<bool> take_turn() {
    const Result<ListedVolume> listed = remote_.state();
    is_shut_out_ = !listed && listed.error().code == Errc::denied;
    const auto [volume, state] = TRY(Result(listed));
    if (volume.is_restoring) {
      TRY(remote_.halt().pause(kIdlePause));
      return !options_.follows;  // Nothing can have been written.
    }
    if (!options_.follows &&
        (volume.undrained_files == 0 || volume.drained >= remote_.volume().clock)) {
      if (state.unclosed_files > 0) {
        progress_.warn(fmt::format("changes to {} have not been closed, and are not drained",
                                   count_of(state.unclosed_files, "file")));
      }
      return true;
    }
    const Result<void> joined = remote_.join();
    if (!joined && joined.error().code != Errc::busy) {
      is_shut_out_ = joined.error().code == Errc::denied;
      return joined.error();
    }
    if (!joined && !state.drain_error.empty() && !options_.follows) {
      return Error{Errc::io, state.drain_error};
    }
    if (joined && volume.changes > 0) {
      TRY(drain_once());
    }
    if (failing_since_) {
      progress_.warn("the drain is going on again");
    }
    failing_since_.reset();
    pause_ = kIdlePause;
    TRY(joined && !options_.follows ? Result<void>() : remote_.halt().pause(kIdlePause));
    return false;
  }

  Result<void> drain_once() {
    RoundData round = TRY(remote_.ask(kBeginRound, {}));
    for (; !round.is_ready; round = TRY(remote_.ask(kBeginRound, {}))) {
      TRY(remote_.halt().pause(kReadyPause));
    }
    Result<void> outcome = run_round(round);
    if (!outcome) {
      outcome = outcome.error().within("cannot drain to " + quote(remote_.volume().target));
      TRY(remote_.ask(kFailRound, {.text = outcome.error().message}));
    }
    return outcome;
  }

  Result<void> run_round(const RoundData& round) {
    // Anew each time, since credentials are renewed in their files.
    const auto target = TRY(
        open_target(remote_.volume(), std::min(options_.timeout, kTargetPatience), remote_.halt()));
    TRY(run_plan(remote_, *target, TRY(make_plan(remote_, round)), progress_, drained_));
    TextData after;
    do {
      after = TRY(remote_.ask(kEndRound, after));
    } while (!after.text.empty());
    return {};
  }

  // Reports a failure and waits to try again, unless that is no use.
  Result<void> bear(const Error& error) {
    const Deadline now = Clock::now();
    const bool is_new = !failing_since_ || error.message != last_failure_;
    const Deadline since = failing_since_.value_or(now);
    failing_since_ = since;
    if (error.code == Errc::stale || is_shut_out_ ||
        (!options_.follows && (error.code == Errc::timed_out || now - since >= options_.timeout))) {
      return error;
    }
    if (is_new || now - warned_ > kRepeatedWarning) {
      progress_.warn(retry_notice(error));
      last_failure_ = error.message;
      warned_ = now;
    }
    pause_ = std::min({2 * pause_, kLongestRetryPause, options_.timeout});
    return remote_.halt().pause(pause_);
  }

  Remote& remote_;
  const DrainOptions& options_;
  Progress& progress_;
  Drained drained_;
  bool is_shut_out_ = false;  // By its grant.
  std::optional<Deadline> failing_since_;
  std::string last_failure_;
  Deadline warned_;
  Duration pause_ = kIdlePause;
};

}  // namespace

Result<void> check_drains(const VolumeData& volume) {
  if (volume.target.empty()) {
    return fail(Errc::invalid,
                "the volume {} drains nowhere.\nOnly one that was created with --drain-to does.",
                volume.name);
  }
  return {};
}

Result<Drained> drain(ClusterFile cluster, const DrainOptions& options, Progress& progress) {
  cluster.credential.self.is_background = true;
  Halt halt;
  const Remote::Options reach{.cluster = std::move(cluster),
                              .volume = options.volume,
                              .role = Role::drainer,
                              .timeout = options.timeout,
                              .stopped_by_signals = &halt};
  auto opened = Remote::open(reach, halt);
  const auto is_away = [&] { return !opened && opened.error().code == Errc::timed_out; };
  if (options.follows && is_away()) {
    progress.warn(retry_notice(opened.error()));
  }
  for (; options.follows && is_away(); opened = Remote::open(reach, halt)) {
    if (take_stop_signal()) {
      return Drained();
    }
  }
  const auto remote = TRY(std::move(opened));
  TRY(check_drains(remote->volume()));
  Drainer drainer(*remote, options, progress);
  auto drained = drainer.run();
  if (!drained && options.follows && (halt.is_raised() || drained.error().code == Errc::stale)) {
    return drainer.drained();
  }
  return drained;
}

}  // namespace stokefs::drain
