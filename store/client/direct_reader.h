// Has stores write ranges straight into memory of the caller's, over RDMA, and checks them there.
//
// It tries one copy, once, and leaves every trouble to a BlobReader. It has connections of its own,
// since closing one is the only way to be sure that a store writes no more.
// Belongs to one event loop.
#pragma once

#include "store/client/store_client.h"

namespace stokefs {

class DirectReader {
 public:
  struct Landing {
    BlobRange range;
    uint8_t* memory = nullptr;
  };

  // Says of each landing whether it holds checked bytes. No more is written to any of them.
  using Done = std::function<void(const std::vector<bool>&)>;

  DirectReader(EventLoop& loop, StoreClient& stores) : stores_(stores), tick_(loop) {}

  Result<void> add_region(MutableBytes memory);

  // Once it returns, no store can write there.
  Result<void> remove_region(const uint8_t* start);

  // Whether the memory lies within one region.
  [[nodiscard]] bool covers(Bytes memory) const { return !region_of(memory).empty(); }

  // Each is covered, and together they have no more blocks than a request may. `done` is never
  // called inside the call.
  void read(const std::vector<Landing>& landings, Done done);

  // Ends every read now. Their callbacks follow later.
  void abandon();

  [[nodiscard]] uint64_t landed_bytes() const { return landed_bytes_; }

 private:
  struct Read {
    std::vector<Landing> landings;
    std::vector<bool> landed;
    size_t open_requests = 0;
    Done done;
  };

  struct Request {
    std::shared_ptr<Read> read;
    std::vector<size_t> members;
    bool is_sent = false;
  };

  struct Line {
    std::unique_ptr<RpcClient> client;
    std::list<Request> requests;
    uint64_t open_bytes = 0;
    bool is_greeting = false;
    bool has_failed = false;
    Deadline last_progress;
    Deadline resting_until;
  };

  [[nodiscard]] MutableBytes region_of(Bytes memory) const;
  Id choose_store(const BlobRange& range);
  void send_waiting(const Id& store);
  Result<void> send(const Id& store, std::list<Request>::iterator request);
  bool take(const Request& request, const Reply<wire::ReadReplyData>& reply);
  void close(Line& line);
  static void end(const Request& request);
  void tick();

  StoreClient& stores_;
  std::map<const uint8_t*, MutableBytes> regions_;
  std::map<Id, Line> lines_;
  std::list<Request> ended_;  // Unanswered, and waiting for the tick.
  uint64_t landed_bytes_ = 0;
  Timer tick_;
};

}  // namespace stokefs
