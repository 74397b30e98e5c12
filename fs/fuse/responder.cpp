#include "fs/fuse/responder.h"

#include <fuse_lowlevel.h>

#include "core/process.h"
#include "fs/observe/observer.h"
#include "fs/observe/stats.h"

namespace stokefs {
namespace {

// INTERRUPT comes once, whatever the signal, and never for read-ahead. And a caller that has a
// harmless signal pending is not woken by a later SIGTERM. So the callers of slow requests are
// watched.
constexpr Duration kCallerWatchInterval = 100ms;

}  // namespace

Responder& Responder::of_request(fuse_req* request) {
  return **static_cast<Responder**>(fuse_req_userdata(request));
}

Responder::SharedCall Responder::begin(fuse_req* request) {
  if (refusing_) {
    fuse_reply_err(request, ENOTCONN);
    return nullptr;
  }
  return std::make_shared<Call>(
      Call{request, std::move(next_hold_), std::exchange(next_timed_, {})});
}

void Responder::on_received(Bytes message) {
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
  fail_calls(
      [](Call& call) {
        return std::exchange(call.is_slow, true) &&
               has_fatal_signal(fuse_req_ctx(call.request)->pid);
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

void Responder::reply_with_parts(fuse_req* request, const Result<std::vector<Buffer>>& parts) {
  std::vector<iovec> vectors;
  for (const Buffer& part : *parts) {
    vectors.push_back({part.data(), part.size()});
  }
  fuse_reply_iov(request, vectors.data(), static_cast<int>(vectors.size()));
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
    fuse_reply_err(request, ENOTTY);
    return;
  }
  const std::string stats = stats_();
  fuse_reply_ioctl(request, 0, stats.c_str(), std::min(stats.size() + 1, output_size));
}

}  // namespace stokefs
