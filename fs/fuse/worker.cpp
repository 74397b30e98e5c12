#include "fs/fuse/worker.h"

#include "core/signals.h"
#include "fs/fuse/stats.h"

namespace stokefs {
namespace {

// Leaves turns for the replies of the stores.
constexpr int kRequestsPerTurn = 64;

// Requests wait in the kernel meanwhile, where their callers can be killed.
void await_catalog(Cluster& cluster, const StopSignal& stop, Duration timeout) {
  Timer limit(cluster.loop());
  limit.start(timeout, [] {});
  cluster.watch();
  cluster.loop().run_until(
      [&] { return !cluster.catalog().revision.empty() || stop.received() || !limit.running(); });
}

}  // namespace

Result<void> run_worker(Session& session, SharedState& shared, const WorkerOptions& options) {
  const auto cluster = TRY(Cluster::open(
      options.cluster,
      {.choice = options.transport,
       .rdma = {.memory_bytes = MemoryPlan::rdma_bytes(options.file_system.memory_bytes)}}));
  EventLoop& loop = cluster->loop();
  const StopSignal stop(loop);
  await_catalog(*cluster, stop, options.file_system.timeout);

  FileSystem file_system(*cluster, shared, session, options.file_system);
  Adapter adapter(loop, file_system, [&] {
    file_system.tally();
    return describe_stats(shared, options.file_system, options.log, cluster->stores().transport());
  });
  bool mounted = true;
  const Completion serve = [&](int) {
    auto served = Session::Served::one;
    for (int i = 0; i < kRequestsPerTurn && served < Session::Served::none; ++i) {
      served = session.serve_one();
      shared.fuse_requests += served == Session::Served::one ? 1 : 0;
    }
    file_system.tally();
    mounted = served != Session::Served::unmounted;
    if (mounted) {
      loop.when_ready(session.descriptor(), Direction::in, serve);
    }
  };
  session.take_over(adapter);
  serve(0);
  loop.run_until([&] { return !mounted || stop.received(); });

  adapter.refuse_all();
  file_system.leave();
  loop.run_until([&] { return !file_system.is_in_kernel(); });
  return {};
}

}  // namespace stokefs
