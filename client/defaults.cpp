#include "client/defaults.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "core/text.h"

namespace stokefs {

Result<Path> default_embedded_directory() {
  if (const char* chosen = std::getenv("STOKEFS_DIR"); chosen != nullptr && *chosen != '\0') {
    return absolute_path(chosen);
  }
  const Path directory = fmt::format("/var/tmp/stokefs-{}", geteuid());
  struct stat status{};
  if (lstat(directory.c_str(), &status) == 0 &&
      (status.st_uid != geteuid() || (!S_ISLNK(status.st_mode) && (status.st_mode & 022U) != 0))) {
    return fail(Errc::denied,
                "{} is not private to this user.\nSet STOKEFS_DIR to a directory of your own.",
                quote(directory.native()));
  }
  return directory;
}

Result<Path> chosen_cluster_path(std::string_view file) {
  if (!file.empty()) {
    return Path(file);
  }
  if (const char* chosen = std::getenv("STOKEFS_CLUSTER"); chosen != nullptr && *chosen != '\0') {
    return Path(chosen);
  }
  return TRY(default_embedded_directory()) / kClusterFileName;
}

Result<ClusterFile> read_chosen_cluster(std::string_view file) {
  const Path path = TRY(chosen_cluster_path(file));
  auto cluster = ClusterFile::read(path);
  if (!cluster && cluster.error().code == Errc::not_found) {
    return fail(Errc::not_found,
                "there is no cluster file {}.\n"
                "Start a cluster (stokefs up), or name one with --cluster or STOKEFS_CLUSTER.",
                quote(path.native()));
  }
  return cluster;
}

}  // namespace stokefs
