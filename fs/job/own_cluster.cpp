#include "fs/job/own_cluster.h"

#include "core/dir_lock.h"
#include "fs/client/cluster.h"
#include "fs/job/place.h"

namespace stokefs::job {
namespace {

constexpr Duration kStartTime = 120s;
constexpr std::string_view kTemporaryPrefix = "cluster-";
constexpr const char* kPreciousName = "precious";

void clear_away_killed(const Path& runs) {
  const auto names = list_directory(runs);
  for (const std::string& name : names ? *names : Words()) {
    std::error_code problem;
    const Path left = runs / name;
    // The store's directory is made once the metadata service holds its own.
    if (name.starts_with(kTemporaryPrefix) && exists(left / "store", problem) &&
        !exists(left / kPreciousName, problem) && !directory_holder(left)) {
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

Result<std::unique_ptr<OwnCluster>> OwnCluster::start_temporary(bool may_be_precious,
                                                                Relay& relay) {
  const Path runs = TRY(runs_directory());
  clear_away_killed(runs);
  const Path directory = runs / fmt::format("{}{:.12}", kTemporaryPrefix, Id::random().hex());
  auto own = TRY(start_meta(directory, {}, relay));
  TRY(may_be_precious ? write_file_durably(directory / kPreciousName, "") : Result<void>());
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

void OwnCluster::keep_data() {
  keeps_data_ = true;
  std::ignore = write_file_durably(directory_ / kPreciousName, "");
}

OwnCluster::~OwnCluster() {
  while (!services_.empty()) {
    services_.pop_back();
  }
  if (std::error_code problem; !keeps_data_) {
    remove_all(directory_, problem);
  }
}

}  // namespace stokefs::job
