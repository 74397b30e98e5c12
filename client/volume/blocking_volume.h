// A volume's operations for threads that block. Thread-safe. Each wait ends early once its
// CancelToken is cancelled. Destroying it ends its session.
#pragma once

#include "client/cluster_thread.h"
#include "client/volume/file_system.h"

namespace stokefs::scratch {

class BlockingVolume {
 public:
  struct Options {
    ClusterFile cluster;
    std::string volume;
    Role role = Role::reader;
    Duration timeout{};
    CancelToken* stopped_by_signals = nullptr;  // If any, the stop signals cancel it from now on.
  };

  static Result<std::unique_ptr<BlockingVolume>> open(const Options& options,
                                                      const CancelToken& cancel_token);

  [[nodiscard]] const VolumeData& volume() const { return volume_; }  // As it was at first.
  [[nodiscard]] const CancelToken& cancel_token() const { return cancel_token_; }

  // As ClusterThread::begin.
  template <class T>
  Future<T> begin(std::function<void(FileSystem&, Callback<T>)> start) {
    return thread_.begin<T>(std::move(start));
  }

  template <class Request, class Response>
  Result<Response> ask(Operation<Request, Response> operation, Request request) {
    return begin<Response>([this, operation, request = std::move(request)](FileSystem&, auto done) {
             link_->call(operation, request, std::move(done));
           })
        .get();
  }

  Result<void> join();

  // With a waiter, it also asks for all up to the volume's stamp at first to be drained and
  // checked.
  Result<ListedVolume> state(const Id& waiter = {});
  Future<Fetched> fetch(const MapRequestData& range);

  // Of a directory's entries and their inodes.
  Result<ListingData> list(uint64_t directory, bool in_round);

 private:
  using Thread = ClusterThread<FileSystem>;

  BlockingVolume(Duration timeout, const CancelToken& cancel_token)
      : cancel_token_(cancel_token), thread_(timeout, &cancel_token) {}

  Result<void> serve(const Options& options, Cluster& cluster, const Thread::Run& run);

  const CancelToken& cancel_token_;
  VolumeData volume_;
  VolumeLink* link_ = nullptr;  // For the loop's thread.
  Thread thread_;
};

}  // namespace stokefs::scratch
