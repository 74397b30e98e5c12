#include "job/bare_point.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "client/mount_table.h"
#include "core/text.h"

namespace stokefs::job {
namespace {

constexpr const char* kSealedName = "sealed";

// The sticky bit tells ours from a directory that its owner has made read-only.
constexpr mode_t kSealBits = S_ISVTX | S_IWUSR;

// Whether a process is left that has been told to save there.
bool is_still_wanted(const Path& point) {
  const std::string variable = "STOKEFS_SCRATCH=" + point.native();
  const auto names = list_directory(Path("/proc"));
  return !names || std::ranges::any_of(*names, [&](const std::string& name) {
    const auto environment = read_small_file(Path("/proc") / name / "environ");
    return environment && std::ranges::count(split(*environment, '\0'), variable) > 0;
  });
}

}  // namespace

BarePoint::BarePoint(const MountPlanData& plan) {
  if (plan.volume.empty()) {
    return;
  }
  if (Path(plan.scratch_point).parent_path() == plan.own_directory) {
    mark_ = Path(plan.own_directory) / kSealedName;
    unlink(mark_.c_str());
  }
  if (const auto left = find_mount(resolve_mount_point(plan.scratch_point));
      left && is_dead(*left)) {
    std::ignore = detach(left->point);
  }
  std::error_code mounting_tells;
  std::filesystem::create_directories(plan.scratch_point, mounting_tells);
  directory_ = Fd(open(plan.scratch_point.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (struct stat status{};
      fstat(directory_.get(), &status) == 0 && (status.st_mode & kSealBits) == S_ISVTX) {
    fchmod(directory_.get(), (status.st_mode & ALLPERMS) ^ kSealBits);
  }
}

void BarePoint::seal() const {
  if (struct stat status{}; fstat(directory_.get(), &status) == 0) {
    fchmod(directory_.get(), (status.st_mode & ALLPERMS & ~kSealBits) | S_ISVTX);
  }
  if (!mark_.empty()) {
    std::ignore = open_file(mark_, O_WRONLY | O_CREAT);
  }
}

// Nothing here descends, since a mount may have come back.
void BarePoint::clear_away(const Path& own_directory) {
  if (access((own_directory / kSealedName).c_str(), F_OK) == 0 &&
      !is_still_wanted(own_directory / "scratch") &&
      rmdir((own_directory / "scratch").c_str()) == 0) {
    unlink((own_directory / kSealedName).c_str());
    rmdir(own_directory.c_str());
  }
}

}  // namespace stokefs::job
