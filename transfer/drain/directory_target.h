// A directory as a target. Only its own three files include this.
//
// A round is staged in a draft, a folder within the record's. Renaming that to the round's name is
// the commit. Whoever takes a draft or a round's staged files over renames them first, and all that
// moves files names them by path: so a drainer that was only stopped can do no more.
#pragma once

#include "transfer/drain/folders.h"
#include "transfer/drain/target.h"

namespace stokefs::drain {

class DirectoryTarget final : public Target {
 public:
  DirectoryTarget(const scratch::VolumeData& volume, Progress& progress)
      : Target(progress), path_(volume.target), volume_(volume.id) {}

  [[nodiscard]] bool is_directory() const override { return true; }
  Result<void> make() override;
  Result<bool> is_empty() override;

  Result<std::optional<Found>> look(const std::string& path, uint32_t mode) override;
  Result<bool> has_folder(const std::string& path) override;
  Result<std::vector<uint64_t>> holes_of(const std::string& path, uint64_t size) override;
  Result<std::vector<std::string>> find_missing(const Entry& folder,
                                                const GetChildren& get_children) override;

  Result<std::vector<RecordFile>> list_record() override;
  Result<void> read_record(const RecordFile& file, MutableBytes start) override;
  Result<void> write_finished_record(const RecordFile& file, Bytes bytes) override;
  Result<void> clear_away(std::span<const RecordFile> files, uint64_t round) override;
  Result<void> commit(uint64_t number, Bytes record) override;

  // In directory_staging.cpp and directory_finishing.cpp.
  Result<void> stage(RoundPlan& plan, const Transfer& transfer) override;
  Result<void> finish(Record& record) override;

 private:
  class Stager;
  class Finisher;

  static constexpr std::string_view kStagedName = "staged";

  Result<int> root();
  Result<void> take_draft(uint64_t number);
  Result<void> make_private_folder(int folder, const std::string& path) const;
  Result<void> write_private_file(const std::string& path, Bytes bytes) const;
  void share_with_writers(int fd, bool is_folder) const;

  Path path_;
  Id volume_;
  std::mutex mutex_;
  Fd root_;
  Fd record_;          // Since the last listing, if there is one.
  std::string draft_;  // Within that.
};

Found found_of(const struct stat& status);

// A folder stays open to the drainer, a file can be read by it, and nothing becomes set-id. File
// systems that have no modes, owners or times still take the data.
void apply_access(int folder, const char* name, const Entry& entry);
void apply_times(int folder, const char* name, const Entry& entry);

}  // namespace stokefs::drain
