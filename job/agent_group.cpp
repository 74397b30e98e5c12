#include "job/agent_group.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/log.h"
#include "core/polling.h"
#include "job/helper_step.h"
#include "transport/cluster_file.h"

namespace stokefs::job {
namespace {

constexpr Duration kAnswerInterval = 1s;
constexpr Duration kAgentsStartTime = 300s;
constexpr Duration kIdleSilence = 5s;
constexpr Duration kBusySilence = 120s;
constexpr Duration kSrunExitTime = 3s;

bool has_ended(ChildProcess& child) {
  return child.status().has_value();
}

}  // namespace

AgentGroup::AgentGroup(std::unique_ptr<EventLoop> loop, const Credential& credential, size_t nodes,
                       Relay& relay)
    : nodes_(nodes),
      relay_(relay),
      srun_log_(memfd_create("srun", MFD_CLOEXEC)),
      loop_(std::move(loop)),
      tcp_(*loop_),
      server_(*loop_, credential),
      tick_(*loop_) {
  server_.handle(kReport, [this](const ReportData& report, const Buffer&, const auto& exchange) {
    hear(report, exchange);
  });
}

Result<std::unique_ptr<AgentGroup>> AgentGroup::start(const Place& place, const std::string& host,
                                                      Relay& relay) {
  ClusterFile head{.credential = {.key = Key::random(), .encrypts = true}};
  auto loop = TRY(EventLoop::create_epoll());
  std::unique_ptr<AgentGroup> agents(
      new AgentGroup(std::move(loop), head.credential, place.nodes, relay));
  head.meta =
      TRY(advertised_address({}, TRY(agents->server_.listen(agents->tcp_, {.host = host}))));
  agents->answer_all();
  agents->thread_.emplace(*agents->loop_);

  const std::vector<size_t> parts =
      place.components.empty() ? std::vector{place.nodes} : place.components;
  for (size_t part = 0; part < parts.size(); ++part) {
    Words words{"--input=none", TRY(own_program()), kAgentCommand};
    if (parts.size() > 1) {
      words.insert(words.begin(), fmt::format("--het-group={}", part));
    }
    Launch launch = helper_step(parts[part], words, relay, agents->srun_log_.get());
    launch.variables = {{kHeadVariable, head.text()},
                        {kPartVariable, part == 0 ? "" : fmt::format("+{}", part)}};
    agents->sruns_.push_back(TRY(start_child(launch)));
  }
  return agents;
}

AgentGroup::~AgentGroup() {
  if (!sruns_.empty()) {
    wind_down(Phase::ended);
    poll_until([this] { return std::ranges::all_of(sruns_, has_ended); }, kSrunExitTime);
  }
}

void AgentGroup::hear(const ReportData& report, const std::shared_ptr<Exchange>& exchange) {
  const std::scoped_lock lock(mutex_);
  Agent& agent = agents_[report.node] = {report, Clock::now(), report.phase};
  if (report.phase < order_.phase || report.phase == Phase::ended) {
    agent.told = order_.phase;
    exchange->reply(Result(order_));
  } else {
    waiting_[report.node] = exchange;
  }
}

void AgentGroup::answer_all() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [node, exchange] : std::exchange(waiting_, {})) {
    agents_[node].told = order_.phase;
    exchange->reply(Result(order_));
  }
  tick_.start(kAnswerInterval, [this] { answer_all(); });
}

void AgentGroup::give(const OrderData& order) {
  const std::scoped_lock lock(mutex_);
  if (order.phase > order_.phase) {
    order_ = order;
    loop_->post([this] { answer_all(); });
  }
}

Result<void> AgentGroup::check() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [node, agent] : agents_) {
    if (!agent.report.failure.empty()) {
      return fail(Errc::io, "on {}: {}", node, agent.report.failure);
    }
  }
  if (std::ranges::any_of(sruns_, has_ended)) {
    return fail(Errc::io, "cannot start StokeFS on the job's nodes. srun says:\n{}",
                last_lines(srun_log_.get()));
  }
  return {};
}

bool AgentGroup::does_anyone_lack_point() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(agents_,
                             [](const auto& each) { return each.second.report.lacks_point; });
}

Result<void> AgentGroup::advance(const OrderData& order) {
  give(order);
  return relay_.wait_until(
      [&]() -> Result<bool> {
        std::unique_lock lock(mutex_);
        const size_t done = std::ranges::count_if(
            agents_, [&](const auto& each) { return each.second.report.phase >= order.phase; });
        lock.unlock();
        TRY(check());
        return done >= nodes_;
      },
      kAgentsStartTime, "StokeFS on all of the job's nodes, which must be able to reach this one");
}

void AgentGroup::wind_down(Phase phase, bool keeps_data) {
  give({.phase = phase, .keeps_data = keeps_data});
  const auto is_due = [phase](const auto& each) {
    const Agent& agent = each.second;
    return agent.report.phase < phase &&
           Clock::now() - agent.heard <
               (agent.told > agent.report.phase ? kBusySilence : kIdleSilence);
  };
  poll_until(
      [&] {
        const std::scoped_lock lock(mutex_);
        return std::ranges::none_of(agents_, is_due);
      },
      2 * kBusySilence);
  const std::scoped_lock lock(mutex_);
  std::erase_if(agents_, [phase](const auto& each) {
    if (each.second.report.phase < phase) {
      log::warning("StokeFS on {} does not answer, and may have left data there", each.first);
    }
    return each.second.report.phase < phase;
  });
}

}  // namespace stokefs::job
