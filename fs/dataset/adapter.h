// Turns FUSE requests into calls of a FileSystem, and its answers into replies.
// Belongs to the file system's loop.
#pragma once

#include "fs/dataset/file_system.h"
#include "fs/fuse/responder.h"

namespace stokefs {

class Adapter : public Responder {
 public:
  static const fuse_lowlevel_ops& operations();

  Adapter(LoopPool& loops, FileSystem& file_system, Stats stats)
      : Responder(loops, std::move(stats)), file_system_(file_system) {}

  void on_cached(uint64_t inode, bool is_cached) override {
    file_system_.on_cached(inode, is_cached);
  }

  void path_of(uint64_t inode, Callback<std::string> done) override {
    file_system_.tree().path_of(inode, std::move(done));
  }

 private:
  struct Operations;

  FileSystem& file_system_;
};

}  // namespace stokefs
