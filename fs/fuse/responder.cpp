#include "fs/fuse/responder.h"

#include <asm/ioctls.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "core/log.h"
#include "core/process.h"
#include "fs/observe/observer.h"
#include "fs/observe/stats.h"

namespace stokefs {
namespace {

// INTERRUPT comes once, whatever the signal, and never for read-ahead. And a caller that has a
// harmless signal pending is not woken by a later SIGTERM. So the callers of slow requests are
// watched.
constexpr Duration kCallerWatchInterval = 100ms;

// A write goes on after its caller has been released, and could land on top of a later job's. So a
// dying writer waits for longer than it takes to give up a store.
constexpr Duration kLongestStallOfDyingWriter = 5s;

constexpr size_t kLeastSharedReplyBytes = 128 * kKiB;

// Not through libfuse, whose replies all take one lock.
void write_reply(int device, uint64_t unique, const std::vector<Buffer>& parts) {
  fuse_out_header header{.len = sizeof(header), .unique = unique};
  std::vector<iovec> vectors{{&header, sizeof(header)}};
  for (const Buffer& part : parts) {
    vectors.push_back({part.data(), part.size()});
    header.len += static_cast<uint32_t>(part.size());
  }
  // The others say that the request, or the mount, has gone.
  if (writev(device, vectors.data(), static_cast<int>(vectors.size())) < 0 && errno != ENOENT &&
      errno != ENODEV) {
    log::error("{}", os_error(errno, "cannot answer a read").message);
    header = {.len = sizeof(header), .error = -EIO, .unique = unique};
    std::ignore = write(device, &header, sizeof(header));
  }
}

}  // namespace

Responder& Responder::of_request(fuse_req* request) {
  return **static_cast<Responder**>(fuse_req_userdata(request));
}

Responder::SharedCall Responder::begin(fuse_req* request) {
  if (refusing_) {
    fuse_reply_err(request, ENOTCONN);
    return nullptr;
  }
  return std::make_shared<Call>(Call{request, std::move(next_hold_), std::exchange(next_timed_, {}),
                                     next_unique_, next_stores_data_});
}

void Responder::on_received(int device, Bytes message) {
  device_ = device;
  const auto header = load<fuse_in_header>(message);
  next_unique_ = header.unique;
  next_stores_data_ =
      header.opcode == FUSE_WRITE || header.opcode == FUSE_FLUSH || header.opcode == FUSE_FSYNC;
  next_timed_ = observer_ == nullptr ? std::nullopt : observer_->begin(message);
}

void Responder::stop_timing(std::optional<Meter::Request>& timed) {
  if (timed && observer_ != nullptr) {
    observer_->end(*timed);
  }
  timed.reset();
}

fuse_req* Responder::conclude(const SharedCall& call, const Error* error) {
  fuse_req* const unanswered = std::exchange(call->request, nullptr);
  waiting_.erase(call);
  if (call->stores_data && call->is_slow) {
    storing_stalled_.reset();
  }
  if (unanswered != nullptr && error != nullptr) {
    fuse_reply_err(unanswered, to_errno(*error));
    return nullptr;
  }
  return unanswered;
}

void Responder::watch(const SharedCall& call) {
  if (call->request != nullptr) {
    waiting_.insert(call);
    if (!watch_.running()) {
      watch_.start(kCallerWatchInterval, [this] { release_dying_callers(); });
    }
  }
}

void Responder::fail_calls(const std::function<bool(Call&)>& chosen, int number) {
  std::erase_if(waiting_, [&](const SharedCall& call) {
    if (!chosen(*call)) {
      return false;
    }
    fuse_reply_err(std::exchange(call->request, nullptr), number);
    stop_timing(call->timed);
    return true;
  });
}

void Responder::release_dying_callers() {
  if (std::exchange(sent_blobs_seen_, sent_blobs()) != sent_blobs()) {
    storing_stalled_.reset();
  }
  fail_calls(
      [this, now = Clock::now()](Call& call) {
        const bool was_slow = std::exchange(call.is_slow, true);
        if (call.stores_data) {
          storing_stalled_ = storing_stalled_.value_or(now);
          if (now - *storing_stalled_ < kLongestStallOfDyingWriter) {
            return false;
          }
        }
        return was_slow && has_fatal_signal(fuse_req_ctx(call.request)->pid);
      },
      EINTR);
  if (!waiting_.empty()) {
    watch_.start(kCallerWatchInterval, [this] { release_dying_callers(); });
  }
}

void Responder::refuse_all() {
  refusing_ = true;
  fail_calls([](Call&) { return true; }, ENOTCONN);
}

void Responder::reply_with_xattr(fuse_req* request, std::string_view value, size_t room) {
  if (room == 0) {
    fuse_reply_xattr(request, value.size());
  } else if (value.size() > room) {
    fuse_reply_err(request, ERANGE);
  } else {
    fuse_reply_buf(request, value.data(), value.size());
  }
}

// The kernel names a lock owner only in those. O_DIRECT does not tell, since a mapping of such a
// file is read through the cache.
bool Responder::is_direct_read(const fuse_file_info& file) {
  return file.lock_owner != 0;
}

void Responder::handle_read(fuse_req* request, bool may_follow,
                            const std::function<void(Callback<std::vector<Buffer>>)>& start) {
  const SharedCall call = begin(request);
  if (!call) {
    return;
  }
  start(guard([this, call, may_follow](Result<std::vector<Buffer>> parts) {
    if (fuse_req* const unanswered = conclude(call, parts ? nullptr : &parts.error())) {
      reply_to_read(unanswered, *call, std::move(*parts), may_follow);
    }
    stop_timing(call->timed);
  }));
  watch(call);
}

void Responder::reply_to_read(fuse_req* request, Call& call, std::vector<Buffer> parts,
                              bool may_follow) {
  fuse_reply_none(request);
  size_t bytes = 0;
  for (const Buffer& part : parts) {
    bytes += part.size();
  }
  const size_t number = may_follow && bytes >= kLeastSharedReplyBytes ? loops_.next(turn_) : 0;
  if (number == 0) {
    write_reply(device_, call.unique, parts);
    return;
  }
  loops_.loop(number).post([device = device_, unique = call.unique, parts = std::move(parts),
                            &owner = loops_.loop(0), hold = std::move(call.hold)]() mutable {
    write_reply(device, unique, parts);
    if (hold) {
      owner.post([last = std::move(hold)] {});  // It belongs to that loop.
    }
  });
}

void Responder::reply_to_ioctl(fuse_req* request, uint64_t inode, unsigned command, Bytes input,
                               size_t output_size) {
  using observe::SamplePage;
  if (inode == FUSE_ROOT_ID && command == observe::kSampleIoctl && observer_ != nullptr &&
      input.size() == sizeof(SamplePage)) {
    handle<SamplePage>(
        request,
        [&](const auto& done) {
          observer_->answer(load<SamplePage>(input), fuse_req_ctx(request)->uid, done);
        },
        [](fuse_req* to, const Result<SamplePage>& page) {
          fuse_reply_ioctl(to, 0, &*page, sizeof(SamplePage));
        });
    return;
  }
  if (inode != FUSE_ROOT_ID || command != kStatsIoctl) {
    if (_IOC_TYPE(command) == _IOC_TYPE(TCGETS) && observer_ != nullptr) {
      observer_->on_terminal_check();
    }
    fuse_reply_err(request, ENOTTY);
    return;
  }
  const std::string stats = stats_();
  fuse_reply_ioctl(request, 0, stats.c_str(), std::min(stats.size() + 1, output_size));
}

}  // namespace stokefs
