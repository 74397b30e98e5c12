#include "job/stable_point.h"

#include <fcntl.h>

#include "client/cluster.h"
#include "client/mount_table.h"
#include "core/hash.h"
#include "job/place.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::job {
namespace {

// A byte of the node's file of locks. They belong to the descriptor, so the keeper that a process
// forks holds them too, until it has unmounted.
class NamedLock {
 public:
  NamedLock(const Fd& file, const std::string& name)
      : file_(file.get()), byte_(static_cast<off_t>(hash_of(bytes_of(name)).low >> 5U)) {}

  Result<void> set(short type) const {
    const struct flock range{.l_type = type, .l_start = byte_, .l_len = 1};
    return checked(TEMP_FAILURE_RETRY(fcntl(file_, F_OFD_SETLKW, &range)),
                   "cannot lock the file of this node's runs");
  }

  [[nodiscard]] bool is_held_by_another() const {
    struct flock range{.l_type = F_WRLCK, .l_start = byte_, .l_len = 1};
    return fcntl(file_, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
  }

 private:
  int file_;
  off_t byte_;
};

bool has_live_mount(const Path& point) {
  const auto mount = find_mount(resolve_mount_point(point));
  return mount && !is_dead(*mount);
}

}  // namespace

Result<Path> stable_point_of(const ClusterFile& file, const Words& labels) {
  const auto cluster = TRY(Cluster::connect(file));
  Hasher content;
  for (const std::string& label : labels) {
    const auto version = TRY(TRY(VersionName::parse(label)).find(cluster->catalog().versions));
    content.add(version.name).add(version.digest.empty() ? version.id : version.digest);
  }
  return TRY(runs_directory()) /
         fmt::format("{}{:.20}", kStablePointPrefix, content.result().hex());
}

Result<PointClaim> PointClaim::make(const MountPlanData& plan) {
  Fd file = TRY(open_file(TRY(runs_directory()) / "locks", O_RDWR | O_CREAT));
  const std::string share = plan.point + mount_table_name() + plan.share;
  const NamedLock turn(file, "turn " + plan.point);
  const NamedLock used(file, "used " + plan.point);
  const NamedLock granted(file, "granted " + share);
  const NamedLock refused(file, "refused " + share);
  TRY(turn.set(F_WRLCK));
  const bool is_granted =
      granted.is_held_by_another() ||
      !(refused.is_held_by_another() || used.is_held_by_another() || has_live_mount(plan.point));
  if (is_granted) {
    TRY(used.set(F_RDLCK));
    TRY(granted.set(F_RDLCK));
  } else {
    TRY(refused.set(F_RDLCK));
  }
  TRY(turn.set(F_UNLCK));
  return PointClaim{.locks = std::move(file), .is_granted = is_granted};
}

}  // namespace stokefs::job
