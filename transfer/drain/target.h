// Where a volume drains to: a directory or an S3 prefix. Its calls block. Only look() and
// holes_of() may be called by several threads at once.
//
// A round is staged, which changes nothing that a restore would take; committed, in one step; and
// finished, by anyone and any number of times.
#pragma once

#include <set>

#include "client/progress.h"
#include "core/thread_pool.h"
#include "transfer/drain/piece_reader.h"
#include "transfer/drain/round_plan.h"

namespace stokefs::drain {

// What a target needs in order to stage a round.
struct Transfer {
  uint64_t number = 0;  // Of the next commit.
  uint64_t after = 0;   // The last round.
  const std::set<std::string>& announced;

  // Commits the keys of objects that are about to be written under their final names.
  std::function<Result<void>(std::vector<std::string> keys)> announce;
  std::function<Result<void>()> check_lease;

  // Whether another volume has drained there since, and this one has not. It then never will.
  std::function<Result<bool>()> is_overtaken;

  // These are for any thread.
  std::function<PieceReader(const Entry&)> read;
  Action on_written;
  CancelToken& failure;
};

class Target {
 public:
  explicit Target(Progress& progress) : progress_(progress) {}
  virtual ~Target() = default;

  // Tells the user that someone else's file makes way. For any thread.
  void warn_of_foreign_file(std::string_view path, std::string_view aside);

  [[nodiscard]] virtual bool is_directory() const = 0;

  // For a new volume. The first makes the target if it can.
  virtual Result<void> make() = 0;
  virtual Result<bool> is_empty() = 0;

  virtual Result<std::optional<Found>> look(const std::string& path, uint32_t mode) = 0;
  virtual Result<bool> has_folder(const std::string& path) = 0;
  virtual Result<std::vector<uint64_t>> holes_of(const std::string& /*path*/, uint64_t /*size*/) {
    return std::vector<uint64_t>();
  }

  // For a directory. Gives the folder's path if it is gone, or else those of its children that are.
  // It asks for them only if the folder's time shows that someone else has changed it.
  using GetChildren = std::function<Result<std::vector<Entry>>()>;
  virtual Result<std::vector<std::string>> find_missing(const Entry& /*folder*/,
                                                        const GetChildren& /*get_children*/) {
    return fail(Errc::unsupported, "it has no folders");
  }

  virtual Result<std::vector<RecordFile>> list_record() = 0;
  virtual Result<void> read_record(const RecordFile& file, MutableBytes start) = 0;
  virtual Result<void> write_finished_record(const RecordFile& file, Bytes bytes) = 0;

  // Also the data that was staged for rounds up to that one.
  virtual Result<void> clear_away(std::span<const RecordFile> files, uint64_t round) = 0;

  // Adds the steps that place the plan's copies, before the others.
  virtual Result<void> stage(RoundPlan& plan, const Transfer& transfer) = 0;

  // Errc::conflict if the number is taken.
  virtual Result<void> commit(uint64_t number, Bytes record) = 0;

  // Carries out the steps, and brings the entries' fingerprints up to date.
  virtual Result<void> finish(Record& record) = 0;

 private:
  Progress& progress_;
  std::mutex progress_mutex_;
};

// What the parts of a drain work with.
struct Context {
  scratch::BlockingVolume& client;
  Target& target;
  Progress& progress;
  Duration patience;
};

// An absolute path, or an address with no final slash.
Result<std::string> target_in_normal_form(const std::string& given);

Result<std::unique_ptr<Target>> open_target(const scratch::VolumeData& volume, Duration patience,
                                            const CancelToken& cancel_token, Progress& progress);

// Against STOKEFS_ONLY_TARGET, as open_target() does.
Result<void> check_only_target(const scratch::VolumeData& volume);
std::unique_ptr<Target> open_directory_target(const scratch::VolumeData& volume,
                                              Progress& progress);
Result<std::unique_ptr<Target>> open_s3_target(const scratch::VolumeData& volume, Duration patience,
                                               const CancelToken& cancel_token, Progress& progress);

// Calls `work` with each number below `count`, until one fails or the token is cancelled.
constexpr size_t kCopiers = 8;
Result<void> in_parallel(size_t count, CancelToken& failure,
                         const std::function<Result<void>(size_t)>& work,
                         size_t threads = kCopiers);

// Threads for the parts of large files, which all files share. One connection to S3 is slow, and
// each thread holds a part in memory. Thread-safe.
class PartCopiers {
 public:
  // As in_parallel, but a failure ends only this call's work.
  Result<void> run(size_t count, const std::function<Result<void>(size_t)>& work);

 private:
  static constexpr size_t kThreads = 16;

  ThreadPool threads_{kThreads};
};

// Names the path in an error.
Result<void> about(std::string_view path, const Result<void>& outcome);

}  // namespace stokefs::drain
