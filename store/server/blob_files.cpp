#include "store/server/blob_files.h"

#include <sys/stat.h>

#include <algorithm>

#include "store/server/jobs.h"
#include "transport/rpc_server.h"

namespace stokefs {
namespace {

constexpr size_t kOpenThreads = 8;
constexpr size_t kExamineThreads = 4;
constexpr size_t kWriteThreads = 8;
constexpr uint64_t kLeastReadWindowBytes = 4 * kMiB;
constexpr Duration kReadWindowTime = 2ms;
constexpr uint64_t kWriteWindowBytes = kWriteThreads * kMaxBlobBytes;
constexpr size_t kMaxOpenBlobs = 65536;
constexpr size_t kRememberedRemovals = 65536;

Duration change_time(const Fd& fd) {
  struct stat status{};
  fstat(fd.get(), &status);
  return status.st_ctim.tv_sec * 1s + status.st_ctim.tv_nsec * 1ns;
}

// start(Callback<T>) does the work.
template <class T, class Start>
void in_turn(FairQueue& queue, const BlobFiles::Asker& asker, uint64_t bytes, Callback<T> done,
             Start start) {
  queue.admit(asker.flow, asker.urgency, bytes,
              [&queue, flow = asker.flow.get(), exchange = asker.exchange, bytes,
               done = std::move(done), start = std::move(start)]() mutable {
                if (exchange && exchange->is_abandoned()) {
                  queue.skip(*flow, bytes);
                  done(fail(Errc::unavailable, "its client has gone"));
                  return;
                }
                start([&queue, bytes, done = std::move(done)](Result<T> outcome) {
                  queue.finish(bytes);
                  done(std::move(outcome));
                });
              });
}

}  // namespace

BlobFiles::BlobFiles(EventLoop& loop, std::unique_ptr<BlobDirectory> directory,
                     std::optional<uint64_t> max_bytes_per_s)
    : loop_(loop),
      directory_(std::move(directory)),
      max_open_(std::min<size_t>(kMaxOpenBlobs, raise_descriptor_limit() / 4)),
      reads_(loop, max_bytes_per_s, kLeastReadWindowBytes),
      writes_(loop, max_bytes_per_s, kWriteWindowBytes),
      examiners_(loop, kExamineThreads),
      openers_(loop, kOpenThreads),
      writers_(loop, kWriteThreads) {
  own_reads_->weight = own_writes_->weight = kBackgroundWeight;
}

void BlobFiles::set_speed(uint64_t bytes_per_s) {
  reads_.set_window(std::max(kLeastReadWindowBytes, bytes_per_s / (1s / kReadWindowTime)));
}

void BlobFiles::write(const Asker& asker, const BlobHeader& header, const Buffer& sealed,
                      Callback<void> done) {
  in_turn(writes_, asker.flow ? asker : Asker{own_writes_}, sealed.size(), std::move(done),
          [=, this](Callback<void> written) { write_now(header, sealed, std::move(written)); });
}

void BlobFiles::write_now(const BlobHeader& header, const Buffer& sealed, Callback<void> done) {
  writers_.submit<void>(
      [this, header, sealed]() -> Result<void> {
        if (header.length == 0 || header.length > kMaxBlobBytes ||
            sealed.size() != sealed_size(header.length)) {
          return fail(Errc::invalid, "the blob's size is wrong");
        }
        TRY(check_blocks(header.blob, 0, sealed.bytes()));
        return directory_->write(header, sealed);
      },
      [this, blob = header.blob, done = std::move(done)](const Result<void>& written) {
        open_.erase(blob);
        if (removed_.contains(blob)) {
          remove({blob}, [done](const Result<void>&) {
            done(fail(Errc::stale, "the blob's upload has been given up"));
          });
        } else {
          done(written);
        }
      });
}

void BlobFiles::open(const Id& blob, Callback<OpenBlob> done) {
  // An open file outlives its name, and would hide its loss until the store's next start.
  if (const OpenBlob* file = open_.use(blob);
      file != nullptr && change_time((*file)->fd) == (*file)->changed) {
    done(*file);
    return;
  }
  open_.erase(blob);
  auto& waiting = opening_[blob];
  waiting.push_back(std::move(done));
  if (waiting.size() > 1) {
    return;
  }
  openers_.submit<OpenBlob>(
      [this, blob]() -> Result<OpenBlob> {
        auto [fd, header] = TRY(directory_->open_blob(blob));
        const Duration changed = change_time(fd);
        return std::make_shared<OpenFile>(OpenFile{std::move(fd), header.owner, changed});
      },
      [this, blob](const Result<OpenBlob>& file) {
        if (file && !removed_.contains(blob)) {
          if (open_.size() >= max_open_) {
            open_.erase_oldest();
          }
          open_.put(blob, *file);
        }
        const auto opened = opening_.extract(blob);
        for (const auto& each : opened.mapped()) {
          each(file);
        }
      });
}

void BlobFiles::owner_of(const Id& blob, Callback<Id> done) {
  open(blob, [done = std::move(done)](const Result<OpenBlob>& file) {
    done(file ? Result((*file)->owner) : file.error());
  });
}

void BlobFiles::read(const Asker& asker, const Id& blob, uint32_t first, uint32_t count,
                     Callback<Buffer> done) {
  in_turn(reads_, asker, uint64_t{count} * kBlockBytes, std::move(done),
          [=, this](Callback<Buffer> got) { read_now(blob, first, count, std::move(got)); });
}

void BlobFiles::read_now(const Id& blob, uint32_t first, uint32_t count, Callback<Buffer> done) {
  open(blob, [this, first, count, done = std::move(done)](const Result<OpenBlob>& file) {
    if (!file) {
      done(file.error());
      return;
    }
    const uint64_t begin = kBlobHeaderBytes + (uint64_t{first} * kSealedBlockBytes);
    const size_t skip = begin % kPageBytes;
    const size_t length = size_t{count} * kSealedBlockBytes;
    const Buffer pages(round_up(skip + length, kPageBytes));
    // The guard keeps what it wraps, and so the descriptor and the memory, until the read ends.
    loop_.read_file((*file)->fd.get(), pages.bytes(), begin - skip,
                    lifetime_.guard([held = *file, pages, skip, length, done](int outcome) {
                      if (outcome < 0) {
                        done(os_error(-outcome, "the disk failed"));
                        return;
                      }
                      std::ranges::fill(pages.bytes().subspan(outcome), 0);
                      done(pages.slice(skip, length));
                    }));
  });
}

void BlobFiles::remove(const std::vector<Id>& blobs, Callback<void> done) {
  for (const Id& blob : blobs) {
    if (removed_.insert(blob).second) {
      removed_order_.push_back(blob);
    }
  }
  for (; removed_order_.size() > kRememberedRemovals; removed_order_.pop_front()) {
    removed_.erase(removed_order_.front());
  }
  drop(blobs, std::move(done));
}

void BlobFiles::drop(const std::vector<Id>& blobs, Callback<void> done) {
  writers_.submit<void>([this, blobs] { return directory_->remove(blobs); },
                        [this, blobs, done = std::move(done)](const Result<void>& removed) {
                          // An open file would keep its space.
                          std::ranges::for_each(blobs,
                                                [this](const Id& blob) { open_.erase(blob); });
                          done(removed);
                        });
}

void BlobFiles::examine(const std::vector<Id>& blobs, Depth depth,
                        const std::function<void(std::vector<Examined>)>& done) {
  examiners_.submit<std::vector<Examined>>(
      [this, blobs, depth] {
        std::vector<Examined> found(blobs.size());
        std::ranges::transform(blobs, found.begin(),
                               [&](const Id& blob) { return directory_->examine(blob, depth); });
        return found;
      },
      [this, depth, done](const Result<std::vector<Examined>>& found) {
        uint64_t bytes = 0;
        for (const Examined& each : *found) {
          bytes += depth == Depth::whole ? each.stored_bytes : kBlobHeaderBytes;
        }
        reads_.admit(own_reads_, Urgency::demand, bytes, [this, bytes, done, found] {
          reads_.finish(bytes);
          done(*found);
        });
      });
}

void BlobFiles::list(unsigned folder, Callback<std::vector<Id>> done) {
  examiners_.submit<std::vector<Id>>([this, folder] { return directory_->recount(folder); },
                                     std::move(done));
}

void BlobFiles::any_blob(Callback<Id> done) {
  openers_.submit<Id>([this] { return directory_->any_blob(); }, std::move(done));
}

}  // namespace stokefs
