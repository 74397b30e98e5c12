#include "client/intercept/socket_pool.h"

#include <algorithm>

namespace stokefs::intercept {
namespace {

constexpr size_t kMaxSockets = 32;      // Besides those that readers are in the middle of.
constexpr Duration kAwaitedTime = 2s;   // A request that nobody has used since may be given up.
constexpr Duration kMaxIdleTime = 60s;  // Well below the time after which a store closes it.
constexpr Duration kRestTime = 5s;

bool brings_start_of(const Extent& open, const Extent& wanted) {
  return open.blob == wanted.blob && open.offset <= wanted.offset &&
         wanted.offset < open.offset + open.length;
}

}  // namespace

size_t SocketPool::read(const Answer& answer, MutableBytes into) {
  into = into.first(std::min<size_t>(into.size(), answer.length));
  size_t done = 0;
  for (auto extents = std::span(answer.extents).first(answer.count);
       !extents.empty() && done < into.size(); extents = extents.subspan(1)) {
    if (done == 0) {
      ask_ahead(extents);
    }
    const size_t count = std::min<size_t>(extents[0].length, into.size() - done);
    if (!read_extent(extents[0], into.subspan(done, count))) {
      rest(extents[0].store);
      break;
    }
    done += count;
  }
  return done;
}

// The first is asked for too, so that it does not wait behind the others.
void SocketPool::ask_ahead(std::span<const Extent> extents) {
  for (const Extent& extent : extents) {
    Result<Socket> socket = take([&](const Extent& open) { return brings_start_of(open, extent); });
    if (!*socket) {
      if (&extent != extents.data() && !has_room()) {
        return;
      }
      socket = ask(extent, &extent != extents.data());
    }
    if (socket) {
      put_back(std::move(*socket));
    } else {
      rest(extent.store);
    }
  }
}

// An earlier read may have asked for these bytes in other pieces.
Result<void> SocketPool::read_extent(const Extent& extent, MutableBytes into) {
  for (Extent rest = extent; !into.empty();) {
    Socket socket = take([&](const Extent& open) { return brings_start_of(open, rest); });
    if (!socket) {
      socket = TRY(ask(rest, false));
    }
    TRY(socket->skip(rest.offset - socket->remaining().offset));
    const auto count =
        static_cast<uint32_t>(std::min<size_t>(into.size(), socket->remaining().length));
    TRY(socket->receive(into.first(count)));
    put_back(std::move(socket));
    into = into.subspan(count);
    rest.offset += count;
    rest.length -= count;
  }
  return {};
}

Result<SocketPool::Socket> SocketPool::ask(const Extent& extent, bool is_ahead) {
  if (const std::scoped_lock lock(mutex_); Clock::now() < resting_until_[extent.store]) {
    return fail(Errc::unavailable, "the store has failed lately");
  }
  Socket socket =
      take([&](const Extent& open) { return open.store == extent.store && open.length == 0; });
  if (!socket) {
    socket = TRY(StoreSocket::connect(extent, credential_));
  }
  TRY(socket->request(extent, is_ahead));
  return socket;
}

// Null if there is none.
template <class Predicate>
SocketPool::Socket SocketPool::take(const Predicate& matches) {
  const std::scoped_lock lock(mutex_);
  while (!sockets_.empty() && Clock::now() - sockets_.front().used > kMaxIdleTime) {
    sockets_.pop_front();
  }
  for (auto entry = sockets_.end(); entry != sockets_.begin();) {
    if (matches((--entry)->socket->remaining())) {
      Socket socket = std::move(entry->socket);
      entry = sockets_.erase(entry);
      if (socket->is_intact()) {
        return socket;
      }
    }
  }
  return nullptr;
}

void SocketPool::put_back(Socket socket) {
  const std::scoped_lock lock(mutex_);
  sockets_.push_back({std::move(socket), Clock::now()});
  if (const auto spare = std::ranges::find_if_not(sockets_, &Entry::is_awaited);
      sockets_.size() > kMaxSockets && spare != sockets_.end()) {
    sockets_.erase(spare);
  }
}

// Many readers must not push out each other's requests, which they would then make again.
bool SocketPool::has_room() {
  const std::scoped_lock lock(mutex_);
  return static_cast<size_t>(std::ranges::count_if(sockets_, &Entry::is_awaited)) <
         kMaxSockets / 4 * 3;
}

bool SocketPool::Entry::is_awaited() const {
  return socket->remaining().length > 0 && Clock::now() - used < kAwaitedTime;
}

// The mount reads from that store meanwhile.
void SocketPool::rest(const Id& store) {
  const std::scoped_lock lock(mutex_);
  if (Deadline& until = resting_until_[store]; until <= Clock::now()) {
    until = Clock::now() + kRestTime;
  }
  sockets_.remove_if([&](const Entry& each) { return each.socket->remaining().store == store; });
}

}  // namespace stokefs::intercept
