// What every kind of mount does with FUSE requests: answers each once, and lets go of callers that
// are dying. Belongs to one event loop.
#pragma once

#include <set>

#include "core/buffer.h"
#include "core/loop_pool.h"
#include "fs/observe/meter.h"

struct fuse_file_info;
struct fuse_lowlevel_ops;
struct fuse_req;

namespace stokefs {

namespace observe {
class Observer;
}

class Responder {
 public:
  // Gives the mount's counters.
  using Stats = std::function<std::string()>;

  Responder(LoopPool& loops, Stats stats)
      : loops_(loops), stats_(std::move(stats)), watch_(loops.loop(0)) {}
  virtual ~Responder() = default;

  // For the next request: something to keep for as long as that waits.
  void hold_until_answered(std::shared_ptr<void> hold) { next_hold_ = std::move(hold); }

  // Before the first request; with null after the last.
  void observe_with(observe::Observer* observer) { observer_ = observer; }

  // Around handing a request to libfuse.
  void on_received(int device, Bytes message);
  void on_dispatched() { stop_timing(next_timed_); }

  // From the mount's top.
  virtual void path_of(uint64_t inode, Callback<std::string> done) = 0;

  virtual void on_cached(uint64_t /*inode*/, bool /*is_cached*/) {}

  // Whether a request that a dead worker may have carried out can be served again.
  [[nodiscard]] virtual bool may_repeat(Bytes /*request*/) const { return true; }

  // It grows while the stores take data.
  [[nodiscard]] virtual uint64_t sent_blobs() const { return 0; }

  // Makes a callback that ends with it.
  template <class Function>
  auto guard(Function function) const {
    return lifetime_.guard(std::move(function));
  }

  // Fails every request that is waiting, and each that is still to come.
  void refuse_all();

 protected:
  // Answered once: by the file system, or when its caller is dying.
  struct Call {
    fuse_req* request = nullptr;  // Null once answered.
    std::shared_ptr<void> hold;
    std::optional<Meter::Request> timed;
    uint64_t unique = 0;  // The kernel's number for it.
    bool stores_data = false;
    bool is_slow = false;
  };
  using SharedCall = std::shared_ptr<Call>;

  // The user data of libfuse is a pointer to a Responder*, which need only be set once INIT is
  // done.
  static Responder& of_request(fuse_req* request);

  // start(callback) asks the file system, and reply(request, outcome) sends a success. `start` may
  // take the call as a second argument. `undo` gets a success that nobody waits for any more.
  template <class T, class Start, class Send>
  void handle(fuse_req* request, const Start& start, Send reply, Callback<T> undo = nullptr) {
    const SharedCall call = begin(request);
    if (!call) {
      return;
    }
    Callback<T> done = guard(
        [this, call, reply = std::move(reply), undo = std::move(undo)](const Result<T>& outcome) {
          if (fuse_req* const unanswered = conclude(call, outcome ? nullptr : &outcome.error())) {
            reply(unanswered, outcome);
          } else if (outcome && undo) {
            undo(outcome);
          }
          stop_timing(call->timed);
        });
    if constexpr (std::is_invocable_v<Start, Callback<T>, SharedCall>) {
      start(std::move(done), call);
    } else {
      start(std::move(done));
    }
    watch(call);
  }

  // Whether a READ fills its caller's own memory, and not the page cache.
  static bool is_direct_read(const fuse_file_info& file);

  // As handle(), for a READ. If the reply `may_follow` later ones, another loop may send it, since
  // that is where the bytes are copied.
  void handle_read(fuse_req* request, bool may_follow,
                   const std::function<void(Callback<std::vector<Buffer>>)>& start);

  // With no room, the caller asks for the size.
  static void reply_with_xattr(fuse_req* request, std::string_view value, size_t room);

  // Answers the ioctls for the counters and for samples, and refuses any other.
  void reply_to_ioctl(fuse_req* request, uint64_t inode, unsigned command, Bytes input,
                      size_t output_size);

 private:
  SharedCall begin(fuse_req* request);

  // Gives the request if a success is still to be sent.
  fuse_req* conclude(const SharedCall& call, const Error* error);
  void reply_to_read(fuse_req* request, Call& call, std::vector<Buffer> parts, bool may_follow);
  void stop_timing(std::optional<Meter::Request>& timed);
  void watch(const SharedCall& call);
  void fail_calls(const std::function<bool(Call&)>& chosen, int number);
  void release_dying_callers();

  LoopPool& loops_;
  size_t turn_ = 0;
  int device_ = -1;
  uint64_t next_unique_ = 0;
  bool next_stores_data_ = false;
  std::optional<Deadline> storing_stalled_;  // Since then, no data has been stored.
  uint64_t sent_blobs_seen_ = 0;
  Stats stats_;
  bool refusing_ = false;
  std::shared_ptr<void> next_hold_;
  observe::Observer* observer_ = nullptr;
  std::optional<Meter::Request> next_timed_;
  std::set<SharedCall> waiting_;
  Timer watch_;
  Lifetime lifetime_;
};

}  // namespace stokefs
