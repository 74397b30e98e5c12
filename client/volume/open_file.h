// What a client keeps of a file that it has open, and of each handle to it.
#pragma once

#include <sys/types.h>

#include "client/volume/content_reader.h"
#include "client/volume/write_queue.h"

namespace stokefs::scratch {

struct Handle;

// An owner that may hold locks.
struct Locker {
  using Name = std::pair<bool, uint64_t>;  // Whether they are of flock's kind, and the owner.

  const Handle* handle = nullptr;  // That it last used.
  pid_t process = 0;               // That last used it, if that can be seen.
  bool may_have_closed = false;    // Until that process has, the handle cannot be released.
  bool holds_any = false;          // As far as its callers have been told.
  uint64_t doubt = 0;              // The close that may have been the handle's last, if any.
};

// Once it is fenced, because its locks or its session are gone, it can only be read.
struct OpenFile {
  OpenFile(Outbox& way, ContentReader::Pool& read_pool, const InodeData& first);

  // Takes a record that may be older than the one that it has.
  void learn(const InodeData& record);

  // Of bytes that go into the kernel's cache with no read.
  void note_cached(uint64_t offset, Bytes bytes) const;
  void note_hole(uint64_t offset, uint64_t length) const;

  template <class Response>
  void learn_from(const Result<Response>& reply) {
    if constexpr (std::is_same_v<Response, InodeData>) {
      learn(reply ? *reply : InodeData());
    }
  }

  // As this client's users must see it.
  [[nodiscard]] InodeData shown() const;

  [[nodiscard]] bool rests_on_locks() const;

  // Whether its creation may not be durable.
  [[nodiscard]] bool is_new() const { return inode.version == inode.number; }

  // After all that its queue has, and within its fence.
  template <class Request, class Response>
  void call_in_turn(Operation<Request, Response> operation, Request request,
                    std::type_identity_t<Callback<Response>> done, Terms terms = {}) {
    terms.fence = fence;
    queue.in_turn([=, this, done = std::move(done)](const Action& next) {
      outbox.link().call(operation, request, outbox.guard([=, this](const Result<Response>& reply) {
        learn_from(reply);
        done(reply);
        next();
      }),
                         terms);
    });
  }

  InodeData inode;
  Deadline learned = Clock::now();
  Fence fence = std::make_shared<bool>(false);
  Outbox& outbox;
  WriteQueue queue;
  ContentReader reader;
  std::shared_ptr<MappedPages> pages;  // While a handle could have a writable mapping.
  std::set<Handle*> handles;
  bool has_unsynced_changes = false;
  bool has_failed_read = false;
  bool guards_other_files = false;  // As SQLite's WAL index and LMDB's lock file do.
  size_t losses = 0;
  Error last_loss;

  std::multiset<Deadline> reads;  // When those that are unanswered began.
  std::map<Locker::Name, Locker> lockers;
  size_t unlocks_under_way = 0;  // Of owners that have left `lockers`.
  size_t closes = 0;             // Flushes that may have been the last.
  Timer close_watch;             // Runs until it is known whether the newest was.
};

using SharedFile = std::shared_ptr<OpenFile>;

struct Handle {
  SharedFile file;
  uint64_t number = 0;
  int flags = 0;
  pid_t opener = 0;                  // A thread.
  std::optional<pid_t> last_writer;  // Likewise.
  pid_t process = 0;                 // The opener's, if that may write and can be seen.
  size_t losses_before = 0;
  bool has_changed_file = false;
  bool has_written = false;
  bool was_flushed = false;
  bool is_stand_in = false;  // For an open that has yet to be answered. It writes nothing.
  pid_t closer = 0;  // The opener's process, if that has written, and then closed a descriptor.

  // An error once a write that it may have made has been lost.
  [[nodiscard]] Result<void> soundness() const {
    return file->losses > losses_before ? file->last_loss : Result<void>();
  }
};

using SharedHandle = std::shared_ptr<Handle>;

}  // namespace stokefs::scratch
