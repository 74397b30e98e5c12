// A process's connections to stores, and the requests that are open on them. A request is found by
// the blob's bytes that it brings, which never change, so it needs no tie to a file or a
// descriptor. Thread-safe: a thread takes a connection out for as long as it uses it.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "client/intercept/store_socket.h"

namespace stokefs::intercept {

class SocketPool {
 public:
  explicit SocketPool(Credential credential) : credential_(std::move(credential)) {}

  // Fills as much of the memory as the answer covers, and asks for its further extents. Gives how
  // many bytes it has filled, which is fewer than the answer's length if a store has failed.
  size_t read(const Answer& answer, MutableBytes into);

  // In a forked child, where the connections are the parent's.
  void clear() { sockets_.clear(); }

 private:
  using Socket = std::unique_ptr<StoreSocket>;

  struct Entry {
    Socket socket;
    Deadline used;

    [[nodiscard]] bool is_awaited() const;
  };

  Result<void> read_extent(const Extent& extent, MutableBytes into);
  void ask_ahead(std::span<const Extent> extents);
  Result<Socket> ask(const Extent& extent, bool is_ahead);

  template <class Predicate>
  Socket take(const Predicate& matches);
  void put_back(Socket socket);
  bool has_room();
  void rest(const Id& store);

  const Credential credential_;
  std::mutex mutex_;
  std::list<Entry> sockets_;  // The least recently used first.
  std::map<Id, Deadline> resting_until_;
};

}  // namespace stokefs::intercept
