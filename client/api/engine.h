// One process's connection to a cluster, run by a thread of its own. Thread-safe.
#pragma once

#include "client/api/batch_reader.h"
#include "core/loop_thread.h"

namespace stokefs {

struct EngineOptions {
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

class Engine {
 public:
  // What only its thread touches.
  struct State {
    State(std::unique_ptr<Cluster> opened, const EngineOptions& options);

    const std::shared_ptr<Samples>& samples_of(const OpenDataset& dataset);
    void watch_catalog();

    std::unique_ptr<Cluster> cluster;
    Duration timeout;
    SegmentCache segments;
    BatchReader reader;
    std::map<Id, std::shared_ptr<Samples>> datasets;  // By client.
  };

  // Contacts nobody until it has returned.
  static Result<std::unique_ptr<Engine>> start(const EngineOptions& options);

  void post(std::function<void(State&)> action);

  // Calls `start` on its thread.
  template <class T>
  Future<T> begin(std::function<void(State&, Callback<T>)> start) {
    return call_on<T>(thread_.loop(), [this, start = std::move(start)](Callback<T> done) {
      start(*state_, std::move(done));
    });
  }

  // Also waits for the callback, which may outlive this call.
  template <class T>
  Result<T> call(std::function<void(State&, Callback<T>)> start) {
    const Future<T> future = begin<T>(std::move(start));
    // A caller that is interrupted starts again, so frequent signals must leave time to finish.
    if (future.wait_for(kNoLimit, is_interruptible_) != 0 && future.wait_for(1s) != 0) {
      return fail(Errc::interrupted, "it was interrupted");
    }
    return future.get();
  }

  // From the metadata service, now.
  Result<wire::CatalogData> catalog();
  void end_use(const OpenDataset& dataset, bool closes);

 private:
  Result<void> serve(const EngineOptions& options, const LoopThread::Run& run);

  bool is_interruptible_ = false;
  State* state_ = nullptr;
  LoopThread thread_;
};

// Gives each process its own engine: a forked child leaves its parent's alone, and starts another.
class Connection {
 public:
  explicit Connection(EngineOptions options) : options_(std::move(options)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  Result<Engine*> engine();

  // Null unless this process has started one.
  Engine* running_engine();

  [[nodiscard]] bool is_interruptible() const { return options_.is_interruptible; }

 private:
  EngineOptions options_;
  std::unique_ptr<Engine> engine_;
  uint64_t owner_ = 0;
};

}  // namespace stokefs
