// A mount of a volume, without FUSE. It makes the calls that the kernel and fs/volume would make
// for a program's system calls, and runs the mount's loop until each is answered. For one thread.
#pragma once

#include "client/volume/file_system.h"
#include "tests/simulation/world.h"

namespace stokefs::simulation {

class VolumeClient {
 public:
  // An open descriptor.
  class File {
   public:
    File(VolumeClient& client, const scratch::FileSystem::Opened& opened, int flags);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    Result<std::string> read_all();
    Result<void> write(uint64_t offset, std::string_view bytes);
    Result<void> truncate(uint64_t size);
    Result<void> punch(uint64_t offset, uint64_t length);
    Result<void> sync();
    Result<void> lock(bool is_flock);  // Exclusive. It waits.
    Result<void> close();

    // Called if it is destroyed while it is open, and before that closes it.
    Action on_abandon = [] {};

   private:
    scratch::FileSystem& files_;
    EventLoop& loop_;
    uint64_t inode_;
    uint64_t handle_;
    int flags_;
    bool is_closed_ = false;
  };

  // `session` is that of the mount's last worker, if it had one, and is kept up to date.
  VolumeClient(const ClusterFile& cluster, const scratch::VolumeData& volume, Id& session,
               Duration timeout = kLongPatience);

  Result<std::unique_ptr<File>> open(const std::string& path, int flags);
  Result<Content> read(const std::string& path);
  Result<void> make_folder(const std::string& path);
  Result<void> rename(const std::string& from, const std::string& to);
  Result<void> unlink(const std::string& path);
  Result<std::vector<std::string>> list(const std::string& folder);

  void idle(Duration time) { cluster_->loop().run_for(time); }
  void unmount();

  // How often it has found that its lease had lapsed.
  [[nodiscard]] uint64_t lapses() const { return lapses_; }

 private:
  template <class Request, class Response>
  Result<Response> ask(scratch::Operation<Request, Response> operation, const Request& request) {
    return cluster_->loop().await<Response>(
        [&](auto done) { link_.call(operation, request, done); });
  }

  Result<uint64_t> look_up(const scratch::PlaceData& place);
  Result<scratch::PlaceData> place_of(const std::string& path);

  std::unique_ptr<Cluster> cluster_;
  scratch::VolumeLink link_;
  scratch::FileSystem files_;
  uint64_t lapses_ = 0;
};

}  // namespace stokefs::simulation
