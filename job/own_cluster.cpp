#include "job/own_cluster.h"

#include <unistd.h>

#include "client/cluster.h"
#include "core/ageing.h"
#include "core/dir_lock.h"
#include "core/text.h"
#include "job/place.h"

namespace stokefs::job {
namespace {

constexpr Duration kStartTime = 120s;

}  // namespace

LeftVolume volume_left_in(const Path& directory) {
  const auto read = read_small_file(directory / kPreciousName);
  const std::string text = read ? *read : "";
  const size_t end = std::min(text.find('\n'), text.size());
  return {.name = text.substr(0, end), .target = text.substr(std::min(end + 1, text.size()))};
}

std::string way_to_drain_from(const Path& directory) {
  const std::string volume = volume_left_in(directory).name;
  return fmt::format(
      "To do that now, drain it and any other that the job has made, and remove the directory:\n"
      "  stokefs up --dir {0} && stokefs drain --cluster {1} --wait {2} && stokefs down --dir {0}",
      quote(directory.native()), quote((directory / kClusterFileName).native()),
      volume.empty() ? "VOLUME" : volume);
}

Result<void> OwnCluster::start_service(const Words& options, Relay& relay) {
  Words words{"meta", "--dir", directory_};
  words.insert(words.end(), options.begin(), options.end());
  services_.push_back(TRY(Service::start(words, directory_ / "meta.log")));
  return relay.wait_until(
      [&]() -> Result<bool> {
        TRY(services_.front().check());
        const auto file = ClusterFile::read(directory_ / kClusterFileName);
        file_ = file ? *file : ClusterFile();
        return static_cast<bool>(file);
      },
      kStartTime, "the metadata service");
}

Result<void> OwnCluster::start_store(Relay& relay) {
  services_.push_back(
      TRY(Service::start({"store", "--dir", directory_ / "store", "--cluster", file_.path},
                         directory_ / "store.log")));
  return await_stores(1, relay, [] { return Result<void>(); });
}

Result<std::unique_ptr<OwnCluster>> OwnCluster::start_meta(const Path& directory,
                                                           const Words& options, Relay& relay) {
  TRY(make_private_directory(directory));
  std::unique_ptr<OwnCluster> own(new OwnCluster(directory));
  TRY(own->start_service(options, relay));
  return own;
}

Result<std::unique_ptr<OwnCluster>> OwnCluster::start_temporary(const LeftVolume& volume,
                                                                Relay& relay) {
  const Path directory =
      TRY(runs_directory()) / fmt::format("{}{:.12}", kTemporaryPrefix, Id::random().hex());
  auto own = TRY(start_meta(directory, {}, relay));
  own->owner_lock_ = TRY(lock_directory(directory / kOwnerName));
  if (!volume.name.empty()) {
    TRY(write_file_durably(directory / kPreciousName, volume.name + '\n' + volume.target));
    exempt_from_ageing(directory / kPreciousName);
  }
  TRY(own->start_store(relay));
  return own;
}

// Its mounts are dead, so there is no reason to wait for them.
Result<std::unique_ptr<OwnCluster>> OwnCluster::resume(const Path& directory, Relay& relay) {
  std::unique_ptr<OwnCluster> own(new OwnCluster(directory));
  own->keep_data();
  unlink((directory / kClusterFileName).c_str());
  TRY(own->start_service({"--mount-lease", "1"}, relay));
  TRY(own->start_store(relay));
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
        TRY(cluster->watcher().fetch(kCommandPatience));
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
    exempt_from_ageing(precious);
  }
  while (!services_.empty()) {
    services_.pop_back();
  }
  if (std::error_code problem; !keeps_data_) {
    remove_all(directory_, problem);
  }
}

}  // namespace stokefs::job
