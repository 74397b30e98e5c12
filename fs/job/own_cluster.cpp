#include "fs/job/own_cluster.h"

#include <unistd.h>

#include "core/dir_lock.h"
#include "core/text.h"
#include "fs/client/cluster.h"
#include "fs/job/place.h"

namespace stokefs::job {
namespace {

constexpr Duration kStartTime = 120s;
constexpr std::string_view kTemporaryPrefix = "cluster-";
constexpr const char* kPreciousName = "precious";  // Has the volume's name, if that is known.

std::string way_to_drain_from(const Path& directory) {
  const auto volume = read_small_file(directory / kPreciousName);
  return fmt::format(
      "Drain it, and any other that the job has made; then remove the directory:\n"
      "  stokefs up --dir {0} && stokefs drain --cluster {1} --wait {2} && stokefs down --dir {0}",
      quote(directory.native()), quote((directory / kClusterFileName).native()),
      volume && !volume->empty() ? *volume : "VOLUME");
}

// What may be undrained is left to the user, since the target may have newer files by now.
void clear_away_killed(const Path& runs) {
  const auto names = list_directory(runs);
  for (const std::string& name : names ? *names : Words()) {
    std::error_code problem;
    const Path left = runs / name;
    // The store's directory is made once the metadata service holds its own.
    if (!name.starts_with(kTemporaryPrefix) || !exists(left / "store", problem) ||
        directory_holder(left)) {
      continue;
    }
    if (exists(left / kPreciousName, problem)) {
      fmt::print(stderr, "warning: an earlier run has left a volume that may not be drained. {}\n",
                 way_to_drain_from(left));
    } else {
      remove_all(left, problem);
    }
  }
}

}  // namespace

Result<std::unique_ptr<OwnCluster>> OwnCluster::start_meta(const Path& directory,
                                                           const Words& options, Relay& relay) {
  TRY(make_private_directory(directory));
  std::unique_ptr<OwnCluster> own(new OwnCluster(directory));
  Words words{"meta", "--dir", directory};
  words.insert(words.end(), options.begin(), options.end());
  own->services_.push_back(TRY(Service::start(words, directory / "meta.log")));
  TRY(relay.wait_until(
      [&]() -> Result<bool> {
        TRY(own->services_.front().check());
        const auto file = ClusterFile::read(directory / kClusterFileName);
        own->file_ = file ? *file : ClusterFile();
        return static_cast<bool>(file);
      },
      kStartTime, "the metadata service"));
  return own;
}

Result<std::unique_ptr<OwnCluster>> OwnCluster::start_temporary(const std::string& volume,
                                                                Relay& relay) {
  const Path runs = TRY(runs_directory());
  clear_away_killed(runs);
  const Path directory = runs / fmt::format("{}{:.12}", kTemporaryPrefix, Id::random().hex());
  auto own = TRY(start_meta(directory, {}, relay));
  TRY(volume.empty() ? Result<void>() : write_file_durably(directory / kPreciousName, volume));
  own->services_.push_back(
      TRY(Service::start({"store", "--dir", directory / "store", "--cluster", own->file_.path},
                         directory / "store.log")));
  TRY(own->await_stores(1, relay, [] { return Result<void>(); }));
  return own;
}

Result<void> OwnCluster::await_stores(size_t count, Relay& relay,
                                      const std::function<Result<void>()>& check) {
  const auto cluster = TRY(Cluster::open(file_));
  return relay.wait_until(
      [&]() -> Result<bool> {
        for (Service& service : services_) {
          TRY(service.check());
        }
        TRY(check());
        TRY(cluster->fetch_catalog(kCommandPatience));
        return std::ranges::count(cluster->catalog().stores, true, &wire::StoreInfoData::up) >=
               static_cast<ptrdiff_t>(count);
      },
      kStartTime, "the stores to join");
}

std::string OwnCluster::way_to_drain() const {
  return way_to_drain_from(directory_);
}

OwnCluster::~OwnCluster() {
  const Path precious = directory_ / kPreciousName;
  if (!keeps_data_) {
    unlink(precious.c_str());
  } else if (std::error_code unknown; !exists(precious, unknown)) {
    std::ignore = write_file_durably(precious, "");
  }
  while (!services_.empty()) {
    services_.pop_back();
  }
  if (std::error_code problem; !keeps_data_) {
    remove_all(directory_, problem);
  }
}

}  // namespace stokefs::job
