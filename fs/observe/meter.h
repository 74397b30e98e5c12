// Times the kernel's requests, from when a worker reads one until it has answered.
#pragma once

#include "core/event_loop.h"
#include "core/histogram.h"

namespace stokefs {

// `sync` is fsync, close and locks.
enum class RequestKind : uint8_t { read, write, metadata, sync };
constexpr std::array<const char*, 4> kRequestKindNames{"read", "write", "metadata", "sync"};

struct RequestCounts {
  struct Kind {
    Histogram microseconds;
    Histogram bytes;
    uint64_t busy_ns = 0;  // With one or more waiting.
  };

  [[nodiscard]] const Kind& of(RequestKind kind) const {
    return kinds.at(static_cast<size_t>(kind));
  }

  std::array<Kind, kRequestKindNames.size()> kinds;
  uint64_t busy_ns = 0;
  uint64_t first_reads = 0;       // At a file's start,
  uint64_t sequential_reads = 0;  // and where a recent one ended.
};

class Meter {
 public:
  struct Request {
    RequestKind kind{};
    Deadline began;
    uint64_t inode = 0;
    uint32_t bytes = 0;
    uint32_t uid = 0;
  };

  explicit Meter(RequestCounts& counts) : counts_(counts) {}

  // Nothing for one that no reader or writer waits for.
  std::optional<Request> begin(Bytes message);

  // Gives how long it took.
  Duration end(const Request& request);

  // Counts the time of the requests that are waiting, up to now.
  void settle(Deadline now = Clock::now());

 private:
  void note_order(uint64_t inode, uint64_t offset, uint64_t bytes);

  RequestCounts& counts_;
  std::array<size_t, kRequestKindNames.size()> waiting_{};
  Deadline settled_;
  std::array<uint64_t, 1024> read_ends_{};  // Hashes.
};

}  // namespace stokefs
