#include "cli/doctor/doctor.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "cli/doctor/rdma.h"
#include "client/cluster.h"
#include "client/meta_services.h"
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

Finding examine_key(const ClusterFile& file, const Address& meta) {
  struct stat status{};
  if (stat(file.path.c_str(), &status) == 0 && (status.st_mode & S_IROTH) != 0) {
    return {"key", State::note,
            fmt::format("accepted, but every user can read it.\nRun: chmod 600 {}",
                        quote(file.path.native()))};
  }
  return {"key", State::ok,
          "accepted by the metadata service at " + meta.text() +
              (file.credential.encrypts ? ", over TLS" : "")};
}

void examine_services(const ClusterFile& file, std::span<const std::string> known,
                      std::vector<Finding>& findings) {
  const auto services = ask_meta_services(file, known);
  if (!services || services->empty()) {
    return;
  }
  size_t ready = 0;
  std::vector<Address> named = file.all_metas();
  for (const ServiceReport& service : *services) {
    const std::string check = "metadata " + service.address;
    const std::string trouble = service.trouble();
    ready += trouble.empty() ? 1 : 0;
    if (!trouble.empty()) {
      findings.push_back({check, State::note, fmt::format("{}: {}", service.role(), trouble)});
    } else if (std::ranges::count(named, service.address, &Address::text) == 0) {
      findings.push_back({check, State::note,
                          fmt::format("{}, but the cluster file does not name it.\n"
                                      "Copy a service's cluster.toml again, or make a new grant.",
                                      service.role())});
    } else {
      findings.push_back({check, State::ok, std::string(service.role())});
    }
  }
  if (std::ranges::count(*services, "leader", &ServiceReport::role) > 1) {
    findings.push_back({"failover", State::failed,
                        "several services lead, since one has left etcd.\nStop all but one."});
  } else if (ready < 2) {
    findings.push_back({"failover", State::note, "no standby is ready to take over"});
  }
}

Finding judge_store(StoreLink& link, const Result<bool>& had_data, bool has_grant) {
  const wire::StoreInfoData& store = link.info();
  const bool over_rdma = link.is_on_rdma(Lane::demand);
  const std::string check = "store " + store.address;
  if (!had_data) {
    return {check, State::failed, had_data.error().message};
  }
  if (!over_rdma && !link.rdma_paths().last_failure().empty()) {
    return {check, State::note,
            "answers over TCP, since RDMA has failed at " + link.rdma_paths().last_failure()};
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
                               findings[place] = judge_store(cluster.stores().link(store.id),
                                                             had_data, has_grant);
                               --unanswered;
                             });
    }
  }
  cluster.loop().run_until([&] { return unanswered == 0; });
}

}  // namespace

std::vector<Finding> examine(const Result<ClusterFile>& cluster_file) {
  std::vector findings{examine_fuse(), examine_uring()};
  std::ranges::move(examine_rdma(), std::back_inserter(findings));
  findings.push_back(examine_locked_memory());
  const auto cluster = cluster_file ? Cluster::connect(*cluster_file) : cluster_file.error();
  if (!cluster) {
    const bool refused = cluster.error().code == Errc::denied;
    findings.push_back({refused ? "key" : "cluster", State::failed, cluster.error().message});
    if (cluster_file && cluster.error().code == Errc::timed_out) {
      examine_services(*cluster_file, {}, findings);
    }
    return findings;
  }
  findings.push_back(examine_key(*cluster_file, (*cluster)->meta().address()));
  if (const std::vector<std::string>& known = (*cluster)->catalog().services; !known.empty()) {
    examine_services(*cluster_file, known, findings);
  }
  examine_stores(**cluster, !cluster_file->credential.self.grant.empty(), findings);
  return findings;
}

}  // namespace stokefs
