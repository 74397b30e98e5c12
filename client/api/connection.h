// What a handle of the library has of its cluster, in each process that uses the handle.
#pragma once

#include "client/api/batch_reader.h"
#include "client/cluster_thread.h"

namespace stokefs {

struct ConnectionOptions {
  ClusterFile cluster;
  TransportChoice transport = TransportChoice::automatic;
  Duration timeout = 600s;
  uint64_t index_bytes = kGiB;
  uint64_t cache_bytes = 640 * kMiB;  // Holds the default window of a pack shuffle.
  bool is_interruptible = false;
};

// Tells a process from its ancestors, as its id need not: that can come back.
uint64_t fork_depth();

// A version that is open, in whichever process has it.
struct OpenDataset {
  wire::VersionInfoData version;

  // For its use. A forked child shares it, so that its parent's close ends the use at once.
  Id client = Id::random();
  uint64_t opener = fork_depth();
};

// What the library keeps on the cluster's loop.
struct Library {
  Library(Cluster& opened, const ConnectionOptions& options);

  const std::shared_ptr<Samples>& samples_of(const OpenDataset& dataset);
  void watch_catalog();

  Cluster& cluster;
  Duration timeout;
  SegmentCache segments;
  BatchReader reader;
  std::map<Id, std::shared_ptr<Samples>> datasets;  // By client.
};

using LibraryThread = ClusterThread<Library>;

// Gives each process its own thread: a forked child leaves its parent's alone, and starts another.
// Thread-safe.
class Connection {
 public:
  explicit Connection(ConnectionOptions options) : options_(std::move(options)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  Result<LibraryThread*> thread();

  // Calls `start` on the loop and waits for its callback, which may outlive this call.
  template <class T>
  Result<T> call(std::function<void(Library&, Callback<T>)> start) {
    const Future<T> future = TRY(thread())->template begin<T>(std::move(start));
    // A caller that is interrupted starts again, so frequent signals must leave time to finish.
    if (future.wait_for(kNoLimit, is_interruptible()) != 0 && future.wait_for(1s) != 0) {
      return fail(Errc::interrupted, "it was interrupted");
    }
    return future.get();
  }

  // From the metadata service, now.
  Result<SharedCatalog> catalog();

  // Does nothing unless this process has started a thread.
  void end_use(const OpenDataset& dataset, bool closes);

  [[nodiscard]] bool is_interruptible() const { return options_.is_interruptible; }

 private:
  LibraryThread* running_thread();

  ConnectionOptions options_;
  std::unique_ptr<LibraryThread> thread_;
  uint64_t owner_ = 0;
};

}  // namespace stokefs
