#include "fs/stage/stage.h"

#include <algorithm>

#include "core/text.h"
#include "fs/stage/scanner.h"
#include "fs/stage/uploader.h"

namespace stokefs {
namespace {

// The same sources get the same digest however they were written.
Result<wire::UploadData> plan_upload(const StageOptions& options) {
  std::vector<std::string> paths;
  for (const Path& source : options.sources) {
    std::error_code problem;
    paths.push_back(std::filesystem::canonical(source, problem));
    if (problem) {
      return os_error(problem.value(), "cannot read " + quote(source.native()));
    }
  }
  STOKEFS_CHECK(!paths.empty());
  std::ranges::sort(paths);
  Key digest;
  for (const std::string& path : paths) {
    digest = digest.derive({bytes_of(path)});
  }
  const std::string more = paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "";
  return wire::UploadData{
      .id = Id::random(),
      .name = options.name,
      .source = paths.front().substr(0, meta_rpc::kMaxSourceBytes - more.size()) + more,
      .source_digest = load<Id>(digest.bytes),
      .replace = options.replace,
      .replicas = options.replicas};
}

Result<wire::PublishedData> upload_listing(Uploader& uploader, Listing& listing, const Id& id) {
  TRY(uploader.begin());
  return uploader.publish({.upload = id,
                           .files = listing.directories.front().files,
                           .bytes = listing.directories.front().bytes,
                           .entries = listing.entry_count,
                           .starts = TRY(pack(listing, id, uploader))});
}

}  // namespace

Result<Staged> stage(const ClusterFile& cluster_file, const StageOptions& options,
                     Progress& progress) {
  wire::UploadData upload = TRY(plan_upload(options));
  // Listing can take long, so what can be refused at once is.
  const auto cluster =
      TRY(Cluster::connect(cluster_file, kCommandPatience,
                           {.choice = options.transport, .rdma = {.mostly_sends = true}}));
  TRY(check_transport(cluster->catalog(), options.transport));
  TRY(cluster->meta().ask(meta_rpc::kCheckUpload, upload, options.timeout));
  if (std::ranges::none_of(cluster->catalog().stores, &wire::StoreInfoData::up)) {
    progress.warn(
        fmt::format("no store is up; waiting up to {} for one", format_duration(options.timeout)));
  }
  Listing listing = TRY(scan_sources(options.sources, options.follow_links, progress));
  upload.stored_bytes = least_stored_bytes(listing);

  Uploader uploader(*cluster, upload, listing.data_bytes, options.timeout, progress);
  const auto published = upload_listing(uploader, listing, upload.id);
  if (!published) {
    uploader.abort();
    return published.error();
  }
  if (published->replaced_in_use != 0) {
    progress.warn(fmt::format(
        "{0}@{1} is in use, and jobs that open files under {0} now get the new version; to keep a "
        "job on one version, read under {0}@{1} or mount with --dataset",
        options.name, published->replaced_in_use));
  }
  return Staged{.version = published->number,
                .files = listing.directories.front().files,
                .bytes = listing.directories.front().bytes,
                .bytes_sent = uploader.bytes_sent(),
                .replicas = published->replicas,
                .transport = std::string(cluster->stores().transport())};
}

}  // namespace stokefs
