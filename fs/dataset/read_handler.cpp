#include "fs/dataset/read_handler.h"

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kFailedReadTime = 250ms;
constexpr size_t kRememberedFailures = 4096;

}  // namespace

void ReadHandler::read(uint64_t inode, BypassPolicy::Read read,
                       const Callback<std::vector<Buffer>>& done) {
  ++shared_.fuse_reads;
  if (const FailedRead* failed = failed_reads_.use(inode);
      failed != nullptr && failed->error.code == Errc::timed_out && Clock::now() < failed->until) {
    done(failed->error);
    return;
  }
  const auto on_file = lifetime_.guard([=, this,
                                        until = versions_.deadline()](const Result<Node>& file) {
    const auto dataset = file ? versions_.open(inode) : file.error();
    if (!dataset) {
      remember_failure(inode, dataset.error());
      done(dataset.error());
      return;
    }
    const uint64_t wanted = std::min(read.length, minus_or_zero(file->entry().size(), read.offset));
    if (wanted == 0) {
      done(std::vector<Buffer>());
      return;
    }
    shared_.bytes_requested += wanted;
    bypass_.on_read(**dataset, *file, {read.offset, wanted, read.access, read.is_direct});
    planner_.read(*dataset, {*file, read.offset, wanted, read.is_direct, until},
                  lifetime_.guard([=, this, open = *dataset](Result<std::vector<Buffer>> parts) {
                    if (parts) {
                      done(std::move(parts));
                      return;
                    }
                    open->index->explain(parts.error(), until,
                                         lifetime_.guard([=, this](const Error& why) {
                                           report_failed_read(inode, open, *file, why);
                                           done(why);
                                         }));
                  }));
  });
  versions_.query<Node>(
      inode, [](IndexView& view, const Node& file) { return view.first_link(file); }, on_file);
}

void ReadHandler::report_failed_read(uint64_t inode, const SharedVersion& dataset, const Node& file,
                                     const Error& error) {
  const FailedRead* failed = failed_reads_.use(inode);
  const bool is_repeat = failed != nullptr && Clock::now() < failed->until;
  if (is_repeat || error.code == Errc::stale) {
    return;
  }
  remember_failure(inode, error);
  const auto& index = dataset->index;
  index->query([file](IndexView& view) { return view.path_of(file); },
               Clock::now() + kCommandPatience,
               [index, file, error](const Result<std::string>& path) {
                 log::error("cannot read {}: {}",
                            quote(fmt::format("{}/{}", label_of(index->version()),
                                              path ? *path : ".../" + std::string(file.name()))),
                            error.message);
               });
}

void ReadHandler::remember_failure(uint64_t inode, const Error& error) {
  failed_reads_.put(inode, {error, Clock::now() + kFailedReadTime});
  if (failed_reads_.size() > kRememberedFailures) {
    failed_reads_.erase_oldest();
  }
}

}  // namespace stokefs
