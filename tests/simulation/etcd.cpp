#include "tests/simulation/etcd.h"

#include "tests/simulation/machine/network.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

constexpr Duration kCallerPatience = 700ms;

class SimulatedEtcd final : public Etcd {
 public:
  explicit SimulatedEtcd(const Node& node) : node_(node) {}

  Result<Outcome> transact(const Transaction& transaction) override {
    const Host& caller = *this_process().host;
    const auto outcome = std::make_shared<std::optional<Outcome>>();
    const Duration end = now() + kCallerPatience;
    schedule(latency(caller), [this, transaction, outcome, &caller] {
      if (is_serving() && !is_link_cut(caller, *node_.host)) {
        answer(caller, apply(transaction), outcome);
      } else if (one_in(3)) {
        schedule(any_time(100ms, 10s), [this, transaction] { apply(transaction); });
      }
    });
    while (!*outcome && now() < end) {
      wait_on(outcome.get(), end - now());
    }
    return *outcome ? Result(outcome->value_or(Outcome()))
                    : fail(Errc::unavailable, "etcd is silent");
  }

  Result<void> compact(int64_t /*revision*/) override { return {}; }

 private:
  [[nodiscard]] bool is_serving() const {
    return !node_.process->is_dead && !node_.process->is_paused;
  }

  [[nodiscard]] Duration latency(const Host& caller) const {
    return any_time(100us, 3ms) + caller.extra_latency + node_.host->extra_latency;
  }

  void answer(const Host& caller, Outcome outcome,
              const std::shared_ptr<std::optional<Outcome>>& to) const {
    const bool is_broken =
        (caller.breaks_connections || node_.host->breaks_connections) && one_in(8);
    if (!is_broken && !is_link_cut(*node_.host, caller)) {
      schedule(latency(caller), [to, outcome = std::move(outcome)] {
        *to = outcome;
        wake_all(to.get());
      });
    }
  }

  auto span_of(const Range& range) {
    return std::pair(records_.lower_bound(range.first), range.end.empty()
                                                            ? records_.upper_bound(range.first)
                                                            : records_.lower_bound(range.end));
  }

  Outcome apply(const Transaction& transaction) {
    const auto guard = records_.find(transaction.guard);
    Outcome outcome{.has_succeeded = (guard == records_.end() ? 0 : guard->second.revision) ==
                                     transaction.guard_revision};
    if (outcome.has_succeeded && !transaction.written.empty()) {
      ++revision_;
      for (const Range& range : transaction.erased) {
        const auto [first, end] = span_of(range);
        records_.erase(first, end);
      }
      for (const Record& record : transaction.written) {
        records_[record.key] = {record.key, record.value, revision_};
      }
    }
    outcome.revision = revision_;
    for (const Range& range : outcome.has_succeeded ? transaction.read : transaction.read_instead) {
      size_t left = range.limit == 0 ? SIZE_MAX : range.limit;
      for (auto [next, end] = span_of(range); next != end && left > 0; ++next, --left) {
        outcome.records.push_back(next->second);
      }
    }
    return outcome;
  }

  const Node& node_;
  std::map<std::string, Record> records_;
  int64_t revision_ = 1;
};

}  // namespace

std::shared_ptr<Etcd> start_etcd(World& world) {
  Node& node = world.add_node("etcd", world.add_host("etcd"), [&world] {
    while (true) {
      wait_on(&world.metas);
    }
  });
  node.is_daemon = true;
  return std::make_shared<SimulatedEtcd>(node);
}

}  // namespace stokefs::simulation
