// An open version, and the questions that the C interface asks of its index.
// Belongs to the cluster's loop. A callback may run inside the call.
#pragma once

#include "client/api/sample_index.h"
#include "client/cluster.h"
#include "client/use_reporter.h"

namespace stokefs {

struct FolderListing {
  std::string names;
  std::vector<int64_t> indices;
};

// Must be owned by a shared_ptr. Numbers must be below the version's count of files.
class Samples : public std::enable_shared_from_this<Samples> {
 public:
  Samples(Cluster& cluster, SegmentCache& segments, const wire::VersionInfoData& version,
          const Id& client, Duration timeout);

  [[nodiscard]] Index& index() const { return *index_; }
  [[nodiscard]] UseReporter& use() { return use_; }
  [[nodiscard]] Deadline deadline() const { return Clock::now() + timeout_; }
  [[nodiscard]] Result<void> check_present() const;

  // Gives done the sample's first hard link, which has its data.
  template <class Done>
  void locate(uint64_t number, Deadline until, Done done) {
    index_->query(
        [self = shared_from_this(), number](IndexView& view) -> Result<Node> {
          Node file = TRY(self->samples_.at(view, static_cast<uint32_t>(number)));
          return file.entry().inode() == file.position ? std::move(file) : view.first_link(file);
        },
        until, std::move(done));
  }

  void sizes(std::span<const uint64_t> numbers, Callback<std::vector<uint64_t>> done);
  void path(uint64_t number, Callback<std::string> done);

  // A file's number, or STOKEFS_FOLDER.
  void find(std::string path, Callback<int64_t> done);
  void list(std::string folder, Callback<FolderListing> done);

  // For every sample, the number of its pack.
  using SharedPacks = std::shared_ptr<const std::vector<uint32_t>>;
  void packs(Callback<SharedPacks> done);

 private:
  template <class T, class Step>
  void in_steps(const Step& step, Callback<T> done,
                const std::shared_ptr<T>& built = std::make_shared<T>());

  Cluster& cluster_;
  Duration timeout_;
  std::shared_ptr<Index> index_;
  SampleIndex samples_;
  SharedPacks packs_;
  std::vector<Callback<SharedPacks>> awaiting_packs_;
  UseReporter use_;
};

}  // namespace stokefs
