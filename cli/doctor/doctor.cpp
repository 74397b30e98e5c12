#include "cli/doctor/doctor.h"

#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "client/cluster.h"
#include "core/text.h"
#include "fs/fuse/session.h"

namespace stokefs {
namespace {

using State = Finding::State;

constexpr uint64_t kAmpleLockedBytes = 256 * kMiB;

Finding examine_fuse() {
  const auto usable = check_fuse();
  return usable ? Finding{"FUSE", State::ok, "/dev/fuse can be opened"}
                : Finding{"FUSE", State::failed, usable.error().message};
}

Finding examine_uring() {
  const auto loop = EventLoop::create_uring();
  return loop ? Finding{"io_uring", State::ok, "available"}
              : Finding{"io_uring", State::note, loop.error().message + "; epoll is used instead"};
}

Finding examine_rdma() {
  const auto loop = EventLoop::create_epoll();
  const auto rdma = loop ? RdmaTransport::open(**loop, {}) : loop.error();
  if (!rdma) {
    return {"RDMA", State::note, "data moves over TCP: " + rdma.error().message};
  }
  const auto devices = list_directory("/sys/class/infiniband");
  return {
      "RDMA", State::ok,
      fmt::format("can use {}", fmt::join(devices ? *devices : std::vector<std::string>(), ", "))};
}

Finding examine_locked_memory() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string size =
      limit.rlim_cur == RLIM_INFINITY ? "unlimited" : format_size(limit.rlim_cur);
  if (!check_rdma()) {
    return {"locked memory", State::ok, size + "; TCP needs none"};
  }
  if (limit.rlim_cur < kAmpleLockedBytes) {
    return {"locked memory", State::note,
            size + "; RDMA gets small buffers and few connections.\nRaise it with: ulimit -l"};
  }
  return {"locked memory", State::ok, size};
}

Finding examine_key(const ClusterFile& file) {
  struct stat status{};
  if (stat(file.path.c_str(), &status) == 0 && (status.st_mode & S_IROTH) != 0) {
    return {"key", State::note,
            fmt::format("accepted, but every user can read it.\nRun: chmod 600 {}",
                        quote(file.path.native()))};
  }
  return {"key", State::ok,
          "accepted by the metadata service at " + file.meta.text() +
              (file.credential.encrypts ? ", over TLS" : "")};
}

Finding judge_store(const wire::StoreInfoData& store, const Result<bool>& had_data, bool over_rdma,
                    bool has_grant) {
  const std::string check = "store " + store.address;
  if (!had_data) {
    return {check, State::failed, had_data.error().message};
  }
  if (has_grant) {
    return {check, State::ok,
            fmt::format("accepts the grant, over {}", over_rdma ? "RDMA" : "TCP")};
  }
  if (!*had_data && store.used_bytes > 0) {
    return {check, State::failed,
            fmt::format("it should hold {} and has no blob.\nSee what is lost with: stokefs verify",
                        format_size(store.used_bytes))};
  }
  return {check, State::ok,
          fmt::format("{}, over {}",
                      *had_data ? "read and checked a block" : "answers, and holds no data",
                      over_rdma ? "RDMA" : "TCP")};
}

void examine_stores(Cluster& cluster, bool has_grant, std::vector<Finding>& findings) {
  const auto& stores = cluster.catalog().stores;
  if (std::ranges::none_of(stores, &wire::StoreInfoData::up)) {
    findings.push_back({"stores", State::failed, "none is up.\nStart one: stokefs store"});
  }
  size_t unanswered = 0;
  for (const wire::StoreInfoData& store : stores) {
    findings.push_back({"store " + store.address, State::note, "down, and no dataset needs it"});
    if (store.up || store.used_bytes > 0) {
      ++unanswered;
      cluster.stores().probe(store.id, Clock::now() + kCommandPatience,
                             [&, place = findings.size() - 1](const Result<bool>& had_data) {
                               findings[place] = judge_store(
                                   store, had_data, cluster.stores().link(store.id).uses_rdma(),
                                   has_grant);
                               --unanswered;
                             });
    }
  }
  cluster.loop().run_until([&] { return unanswered == 0; });
}

}  // namespace

std::vector<Finding> examine(const Result<ClusterFile>& cluster_file) {
  std::vector findings{examine_fuse(), examine_uring(), examine_rdma(), examine_locked_memory()};
  const auto cluster = cluster_file ? Cluster::connect(*cluster_file) : cluster_file.error();
  if (!cluster) {
    const bool refused = cluster.error().code == Errc::denied;
    findings.push_back({refused ? "key" : "cluster", State::failed, cluster.error().message});
    return findings;
  }
  findings.push_back(examine_key(*cluster_file));
  examine_stores(**cluster, !cluster_file->credential.self.grant.empty(), findings);
  return findings;
}

}  // namespace stokefs
