// Turns FUSE requests into calls of a FileSystem, and its answers into replies.
// Belongs to the file system's loop.
#pragma once

#include <set>

#include "fs/fuse/file_system.h"

struct fuse_lowlevel_ops;
struct fuse_req;

namespace stokefs {

class Adapter {
 public:
  // Their user data is a pointer to an Adapter*, which need only be set once INIT is done.
  static const fuse_lowlevel_ops& operations();

  Adapter(EventLoop& loop, FileSystem& file_system, std::function<std::string()> stats);

  // For the next request: something to keep for as long as that waits.
  void hold_until_answered(std::shared_ptr<void> hold) { next_hold_ = std::move(hold); }

  void on_cached(uint64_t inode, bool is_cached) { file_system_.on_cached(inode, is_cached); }

  // Fails every request that is waiting, and each that is still to come.
  void refuse_all();

 private:
  struct Operations;

  // Answered once: by the file system, or when its caller is dying.
  struct Call {
    fuse_req* request = nullptr;  // Null once answered.
    std::shared_ptr<void> hold;
    bool is_slow = false;
  };
  using SharedCall = std::shared_ptr<Call>;

  // start(callback) asks the file system, and reply(request, value) sends what it gives.
  template <class T, class Start, class Send>
  void handle(fuse_req* request, const Start& start, Send reply);

  void fail_calls(const std::function<bool(Call&)>& chosen, int number);
  void release_dying_callers();

  FileSystem& file_system_;
  std::function<std::string()> stats_;
  bool refusing_ = false;
  std::shared_ptr<void> next_hold_;
  std::set<SharedCall> waiting_;
  Timer watch_;
};

}  // namespace stokefs
