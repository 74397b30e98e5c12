// Answers reads of files, fetching ahead where that pays and pushing small files into the kernel's
// page cache. Belongs to one event loop.
#pragma once

#include <tuple>

#include "client/read/pass_reporter.h"
#include "core/work_pool.h"

namespace stokefs {

// A version that is being read.
struct OpenVersion {
  std::shared_ptr<Index> index;
  uint64_t first_inode = 0;  // A file's inode number is this plus its position.
  bool fits_memory = false;
  std::shared_ptr<PassReporter> pass;
  GroupPolicy policy;
};

class FileReader {
 public:
  // Stores a whole file in the page cache, or gives false if the kernel does not know the inode.
  // Called on other threads, since it can wait for a read that this reader has yet to answer.
  using Push = std::function<bool(uint64_t inode, Bytes content)>;

  // As StoreClient::read, for ranges of one version.
  using Source = std::function<void(const Id& version, std::vector<BlobRange>, Lane, Deadline,
                                    Callback<Buffer>)>;

  struct Request {
    Node file;  // A first hard link.
    uint64_t offset = 0;
    uint64_t length = 0;  // Not zero, and within the file.
    bool direct = false;  // The reader bypasses the page cache.
    Deadline deadline;
    bool is_planned = false;  // So its reader is known not to want its neighbours.
  };

  // What it fetches ahead stays within the budget. With none it fetches only what is asked for.
  FileReader(EventLoop& loop, Source source, uint64_t budget_bytes, Push push);

  // Gives the bytes as parts, in order; at once, if they are here.
  void read(OpenVersion& version, const Request& request, Callback<std::vector<Buffer>> done);

  // For a read that was answered elsewhere, as all of the file before `from` will be.
  void read_ahead(OpenVersion& version, const Request& request, uint64_t from);

  // Takes of its budget for as long as the result is held. Null if there is no room.
  std::shared_ptr<void> reserve(uint64_t bytes);

  [[nodiscard]] const Source& source() const { return source_; }

  // As a StoreClient's. It fetches so many times as far ahead as for one store.
  void set_breadth(uint64_t breadth) { breadth_ = breadth; }

  [[nodiscard]] bool is_pushing() const { return pushers_.unfinished() > 0; }
  [[nodiscard]] uint64_t bytes_pushed() const { return bytes_pushed_; }

 private:
  using Key = std::tuple<Id, uint32_t, uint64_t>;  // Version, segment and stream offset.

  struct Fetch {
    Key key;
    Unit unit;
    uint64_t first_inode = 0;
    bool loading = true;
    bool pushing = false;
    Buffer data;  // Empty if the fetch failed: its readers then ask for just their own bytes.
    std::vector<Action> waiting;
    uint64_t unread_bytes = 0;
    std::shared_ptr<void> charge;  // Counts against the budget for as long as anyone holds it.
    Deadline last_used;
  };
  using SharedFetch = std::shared_ptr<Fetch>;

  static Key key_of(const OpenVersion& version, const Unit& unit);

  void prefetch_groups(OpenVersion& version, const Request& request, const Unit& group);
  bool start(OpenVersion& version, const Unit& unit, Deadline deadline);
  void on_loaded(const SharedFetch& fetch, const Result<Buffer>& data);
  bool make_room(uint64_t bytes);
  void push(const SharedFetch& fetch);
  void consume(Fetch& fetch, uint64_t bytes);
  void drop(const Fetch& fetch);

  void read_part(const OpenVersion& version, const Unit& unit, uint64_t begin, uint64_t end,
                 Deadline deadline, Callback<Buffer> done);
  void serve(const SharedFetch& fetch, uint64_t begin, uint64_t end, Deadline deadline,
             Callback<Buffer> done);

  Source source_;
  uint64_t budget_bytes_;
  uint64_t breadth_ = 1;
  Push push_;
  StreamDetector streams_;
  LruMap<Key, SharedFetch> fetches_;
  std::shared_ptr<uint64_t> held_bytes_ = std::make_shared<uint64_t>();
  uint64_t loading_bytes_ = 0;
  uint64_t unpushed_bytes_ = 0;
  uint64_t bytes_pushed_ = 0;
  WorkPool pushers_;
};

}  // namespace stokefs
