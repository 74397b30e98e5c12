// A volume for threads that block: it runs a loop of its own. Thread-safe. Each wait ends early
// once its CancelToken is cancelled. Destroying it ends its session.
#pragma once

#include "client/volume/file_system.h"
#include "core/loop_thread.h"

namespace stokefs::scratch {

class Remote {
 public:
  struct Options {
    ClusterFile cluster;
    std::string volume;
    Role role = Role::reader;
    Duration timeout{};
    CancelToken* stopped_by_signals = nullptr;  // If any, the stop signals cancel it from now on.
  };

  static Result<std::unique_ptr<Remote>> open(const Options& options,
                                              const CancelToken& cancel_token);

  [[nodiscard]] const VolumeData& volume() const { return volume_; }  // As it was at first.
  [[nodiscard]] const CancelToken& cancel_token() const { return cancel_token_; }

  // Calls `start` on the loop, which may be after a wait for it has ended.
  template <class T>
  Future<T> begin(std::function<void(FileSystem&, Callback<T>)> start) {
    return call_on<T>(
        thread_.loop(),
        [this, start = std::move(start)](Callback<T> done) { start(*files_, std::move(done)); },
        &cancel_token_);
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
  explicit Remote(const CancelToken& cancel_token) : cancel_token_(cancel_token) {}

  Result<void> serve(const Options& options, const LoopThread::Run& run);

  const CancelToken& cancel_token_;
  VolumeData volume_;
  Duration timeout_{};
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<VolumeLink> link_;
  std::unique_ptr<FileSystem> files_;
  LoopThread thread_;
};

}  // namespace stokefs::scratch
