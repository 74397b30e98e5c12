// A volume for threads that block: it runs a loop of its own. Thread-safe. Each wait ends early
// once its CancelToken is cancelled.
#pragma once

#include <thread>

#include "client/volume/file_system.h"
#include "core/cancel_token.h"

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

  template <class T>
  class Awaited {
   public:
    explicit Awaited(const CancelToken& cancel_token) : cancel_token_(&cancel_token) {}

    Result<T> get() const {
      TRY(cancel_token_->wait([this] { return outcome_->has_value(); }));
      return std::move(*outcome_).value_or(Error());
    }

    void set(Result<T> outcome) const {
      cancel_token_->change([&] { outcome_->emplace(std::move(outcome)); });
    }

   private:
    const CancelToken* cancel_token_;
    std::shared_ptr<std::optional<Result<T>>> outcome_ =
        std::make_shared<std::optional<Result<T>>>();
  };

  static Result<std::unique_ptr<Remote>> open(const Options& options,
                                              const CancelToken& cancel_token);

  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;

  // Ends its session.
  ~Remote();

  [[nodiscard]] const VolumeData& volume() const { return volume_; }  // As it was at first.
  [[nodiscard]] const CancelToken& cancel_token() const { return cancel_token_; }

  // Calls `start` on the loop, which may be after a wait for it has ended.
  template <class T>
  Awaited<T> begin(std::function<void(FileSystem&, Callback<T>)> start) {
    Awaited<T> awaited(cancel_token_);
    cluster_->loop().post([this, awaited, start = std::move(start)] {
      start(*files_, [awaited](Result<T> outcome) { awaited.set(std::move(outcome)); });
    });
    return awaited;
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
  Awaited<Fetched> fetch(const MapRequestData& range);

  // Of a directory's entries and their inodes.
  Result<ListingData> list(uint64_t directory, bool in_round);

 private:
  explicit Remote(const CancelToken& cancel_token) : cancel_token_(cancel_token) {}

  Result<void> serve(const Options& options, const Action& on_ready);

  const CancelToken& cancel_token_;
  VolumeData volume_;
  Duration timeout_{};
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<VolumeLink> link_;
  std::unique_ptr<FileSystem> files_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace stokefs::scratch
