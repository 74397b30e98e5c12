// Has the read cache fetch the files of a mount's plans ahead of their readers, a step of several
// at a time.
//
// Reads from the page cache never reach a mount. So the first file of each step is held back while
// other small ones are pushed, and the read of that one shows where a reader is.
// Belongs to one event loop.
#pragma once

#include <unordered_map>

#include "client/read/file_reader.h"
#include "client/read/kernel_cache.h"
#include "fs/dataset/plan_table.h"

namespace stokefs {

class Planner {
 public:
  using Open = std::function<Result<std::shared_ptr<OpenVersion>>(uint64_t inode)>;

  struct Options {
    uint64_t plan_bytes = 0;     // For the plans themselves.
    uint64_t fetched_bytes = 0;  // Its part of the reader's budget.
    Duration timeout{};
  };

  Planner(EventLoop& loop, FileReader& reader, KernelCache& kernel, Open open, Options options);

  // As PlanTable::append.
  size_t append(const PlanTable::Key& key, std::span<const ReadPlan::File> files);
  void cancel(const PlanTable::Key& key);

  // As FileReader::read, which it calls for all that it has not fetched.
  void read(const std::shared_ptr<OpenVersion>& version, FileReader::Request request,
            Callback<std::vector<Buffer>> done);

  // The answer to KernelCache::ask_if_cached.
  void on_cached(uint64_t inode, bool is_cached);

  // To be called now and then. `breadth` is as a StoreClient's.
  void refresh(uint64_t page_cache_room_bytes, uint64_t breadth);

  [[nodiscard]] bool is_pushing() const { return pushers_.unfinished() > 0; }
  [[nodiscard]] uint64_t bytes_fetched() const { return bytes_fetched_; }
  [[nodiscard]] uint64_t bytes_pushed() const { return bytes_pushed_; }
  [[nodiscard]] size_t plan_count() const { return table_.plans().size(); }

 private:
  struct Member {
    ReadPlan::Place place = 0;
    ReadPlan::File file;
    std::vector<BlobRange> ranges;  // While its step is being located.
    uint64_t offset = 0;            // In its step's range.
    bool awaits_kernel = false;
    bool is_held = true;
    uint64_t read_bytes = 0;
  };

  // To the read cache, the files of a step are one stream. It lasts while any of them is held.
  struct Step {
    explicit Step(EventLoop& loop) : patience(loop) {}

    std::weak_ptr<ReadPlan> plan;
    ReadPlan::Place origin = 0;  // Of the reader that it was made for.
    std::shared_ptr<OpenVersion> version;
    std::vector<Member> members;
    size_t open_questions = 0;     // To the kernel, and later to the index.
    ByteBudget::Charge reserved;   // What it needs beside its range.
    ReadCache::SharedRange range;  // Once its files have been located.
    uint64_t fetched_bytes = 0;
    bool is_reached = false;
    bool is_late = false;  // Readers no longer wait for it.
    Timer patience;
  };
  using SharedStep = std::shared_ptr<Step>;

  void top_up(const std::shared_ptr<ReadPlan>& plan, ReadPlan::Place from);
  void resume_soon(const Step& step);
  void check(const SharedStep& step);
  void on_checked(const SharedStep& step);
  void locate_queued();
  void locate(const SharedStep& step);
  bool on_located(const SharedStep& step);
  void fetch(const SharedStep& step);
  void adopt(const SharedStep& step, const ReadCache::SharedRange& range);
  void push(const SharedStep& step, const Buffer& data);
  void settle(const SharedStep& step, const Buffer& data);
  void release(Step& step, Member& member, ReadPlan::State state);
  void drop(Step& step, ReadPlan::State state);
  bool note_miss(uint64_t inode);
  void serve(const SharedStep& step, const Member& member, const FileReader::Request& request,
             Callback<std::vector<Buffer>> done);
  void count_read(const SharedStep& step, Member& member, const FileReader::Request& request);
  ByteStream::Name new_stream_name() { return {Id(), ++last_stream_}; }

  EventLoop& loop_;
  FileReader& reader_;
  KernelCache& kernel_;
  Open open_;
  Options options_;
  uint64_t breadth_ = 1;
  uint64_t room_bytes_ = UINT64_MAX;

  PlanTable table_;
  ReadCache cache_;
  uint64_t last_stream_ = 0;
  std::unordered_map<uint64_t, std::pair<SharedStep, size_t>> held_;  // By inode.
  std::deque<SharedStep> unlocated_;
  size_t locating_steps_ = 0;
  std::vector<std::pair<std::weak_ptr<ReadPlan>, ReadPlan::Place>> resumptions_;
  uint64_t bytes_fetched_ = 0;
  uint64_t bytes_pushed_ = 0;
  Timer resume_;
  WorkPool pushers_;
  Lifetime lifetime_;
};

}  // namespace stokefs
