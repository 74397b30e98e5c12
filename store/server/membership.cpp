#include "store/server/membership.h"

#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kHeartbeatPatience = 2s;
constexpr size_t kReportsPerBeat = 1024;

// What is left out beyond this, the next inventory or scrub finds again.
constexpr size_t kMaxReports = 1U << 18U;

}  // namespace

Membership::Membership(EventLoop& loop, MetaClient& meta, BlobFiles& files, Path directory,
                       const StoreIdentity& identity)
    : meta_(meta),
      files_(files),
      directory_(std::move(directory)),
      identity_(identity),
      next_beat_(loop),
      saver_(loop, 1) {}

void Membership::start(uint16_t port, Hooks hooks) {
  hooks_ = std::move(hooks);
  if (std::exchange(identity_.last_port, port) != port) {
    // On a full disk the store must still start, to serve reads and to delete.
    if (const auto saved = identity_.save(directory_); !saved) {
      log::warning("{}", saved.error().message);
    }
  }
  beat();
}

void Membership::report(wire::CopyReportData report) {
  if (reports_.size() < kMaxReports) {
    reports_.push_back(std::move(report));
  }
  hurry();
}

Result<void> Membership::health() const {
  if (!trouble_.empty()) {
    return Error{Errc::unavailable, trouble_};
  }
  return joined_ ? Result<void>() : fail(Errc::unavailable, "it has yet to join its cluster");
}

void Membership::hurry() {
  if (next_beat_.running() && trouble_.empty()) {
    next_beat_.start(0s, [this] { beat(); });
  }
}

void Membership::beat() {
  auto heartbeat = hooks_.describe();
  if (!heartbeat) {
    failure_ = heartbeat.error();
    return;
  }
  address_ = heartbeat->address;
  heartbeat->store = identity_.store;
  heartbeat->cluster = identity_.cluster;
  heartbeat->mark = identity_.mark;
  heartbeat->deleted = std::exchange(deleted_, {});  // If it is not heard, the order is repeated.
  const auto count =
      static_cast<ptrdiff_t>(joined_ ? std::min(reports_.size(), kReportsPerBeat) : 0);
  heartbeat->reports.assign(reports_.begin(), reports_.begin() + count);
  heartbeat->inventoried = reports_.size() <= kReportsPerBeat ? inventoried_ : Id();
  meta_.call(meta_rpc::kHeartbeat, *heartbeat, Clock::now() + kHeartbeatPatience,
             lifetime_.guard([this, count](const Result<Reply<wire::OrdersData>>& reply) {
               next_beat_.start(meta_rpc::kHeartbeatInterval, [this] { beat(); });
               reports_.erase(reports_.begin(), reports_.begin() + (reply ? count : 0));
               if (const auto obeyed = reply ? obey(reply->body) : reply.error(); !obeyed) {
                 report_trouble(obeyed.error());
               } else if (!joined_ || !deleted_.empty() || !reports_.empty()) {
                 hurry();
               }
             }));
}

Result<void> Membership::obey(const wire::OrdersData& orders) {
  if (identity_.cluster.empty()) {
    StoreIdentity joined = identity_;
    joined.cluster = orders.cluster;
    TRY(joined.save(directory_));
    identity_ = joined;
    return {};
  }
  if (orders.cluster != identity_.cluster) {
    return fail(Errc::conflict, "it belongs to another cluster");
  }
  if (orders.term.high == term_.high && orders.term.low < term_.low) {
    return fail(Errc::unavailable, "the metadata service that answers has been deposed");
  }
  term_ = orders.term;
  meta_.learn_of(orders.services);
  if (!joined_ || !trouble_.empty()) {
    log::info("joined the cluster, serving {} at {}", quote(directory_.native()), address_);
    trouble_.clear();
  }
  if (!std::exchange(joined_, true)) {
    hooks_.on_joined();
  }
  if (std::exchange(visit_, orders.visit) != orders.visit) {
    hooks_.take_inventory(lifetime_.guard([this, visit = visit_] {
      inventoried_ = visit;
      hurry();
    }));
  }
  hooks_.on_access(orders.access);
  keep_mark(orders.mark);
  delete_blobs(orders.doomed, orders.may_return);
  for (const wire::TaskData& task : orders.tasks) {
    // The service has yet to hear of a task that has just ended.
    if (std::ranges::count(reports_, task.blob, &wire::CopyReportData::blob) == 0) {
      hooks_.on_task(task);
    }
  }
  return {};
}

void Membership::keep_mark(const Id& mark) {
  if (mark.empty() || std::exchange(identity_.mark, mark) == mark) {
    return;
  }
  saver_.submit<void>([identity = identity_, this] { return identity.save(directory_); },
                      [](const Result<void>& saved) {
                        if (!saved) {
                          log::warning("{}", saved.error().message);
                        }
                      });
}

void Membership::delete_blobs(const std::vector<Id>& doomed, const std::vector<Id>& may_return) {
  if (doomed.empty() || std::exchange(deleting_, true)) {
    return;
  }
  files_.remove(doomed, lifetime_.guard([this, doomed, may_return](const Result<void>& removed) {
    files_.admit_again(may_return);
    deleting_ = false;
    if (!removed) {
      log::error("{}", removed.error().message);  // The next inventory finds what is left.
    }
    deleted_ = doomed;
    hurry();
  }));
}

void Membership::report_trouble(const Error& error) {
  if (!joined_ && error.code != Errc::timed_out) {
    failure_ = error.within(fmt::format("the store in {} cannot join", quote(directory_.native())));
  } else if (std::exchange(trouble_, error.message) != error.message) {
    log::warning("{}; still trying", error.message);
  }
}

}  // namespace stokefs
