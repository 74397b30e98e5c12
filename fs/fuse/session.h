// The connection to the kernel for one mount. The supervisor makes it, and each worker inherits it.
// The KernelCache calls are for any thread.
#pragma once

#include "client/read/kernel_cache.h"
#include "core/file.h"
#include "fs/fuse/journal.h"
#include "fs/fuse/responder.h"
#include "transport/common/key.h"

struct fuse_session;

namespace stokefs {

// Says why FUSE cannot be used here, and what to do.
Result<void> check_fuse();

class Session final : public KernelCache {
 public:
  struct Kind {
    const fuse_lowlevel_ops& operations;
    bool is_writable;
  };

  // Mounts, and answers the kernel's INIT.
  static Result<std::unique_ptr<Session>> mount(const Path& point, const Key& key, const Kind& kind,
                                                bool allow_other);

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Unmounts, unless that has been done or another mount has taken the place.
  ~Session() override;

  // The mount then stays, dead, once this is destroyed.
  void leave_in_place() { stays_ = true; }

  // Readable while there is a request.
  [[nodiscard]] int descriptor() const;

  [[nodiscard]] dev_t device() const { return device_; }  // Of its files.

  // Once in each worker, first. Serves what the last one left, if the kernel will not resend it.
  void take_over(Responder& responder);

  enum class Served : uint8_t { one, notice, none, unmounted };
  Served serve_one();

  // Asks the kernel to send every unanswered request again. Does nothing before Linux 6.9.
  void resend() const;
  [[nodiscard]] bool kernel_resends() const { return kernel_resends_; }

  [[nodiscard]] bool maps_direct_files() const override { return maps_direct_files_; }
  bool ask_if_cached(uint64_t inode) override;
  bool store(uint64_t inode, Bytes content) override;
  void forget_top_entry(const std::string& name) override;
  void forget_root_listing() override;

  // Writes back those that are dirty. Length 0 is up to the end. Like those three, it can wait.
  void drop_pages(uint64_t inode, uint64_t offset, uint64_t length);
  void raise_size(uint64_t inode, uint64_t size);
  void forget_attributes(uint64_t inode);
  void forget_name(uint64_t parent, const std::string& name);  // Waits for the parent's lock.

 private:
  Session(Path point, std::unique_ptr<Journal> journal)
      : point_(std::move(point)), journal_(std::move(journal)) {}

  Result<void> answer_init();
  void process(Journal::Entry entry, bool is_repeated);

  Path point_;
  std::unique_ptr<Journal> journal_;
  dev_t device_ = 0;
  bool stays_ = false;
  bool kernel_resends_ = true;
  bool maps_direct_files_ = false;
  Responder* responder_ = nullptr;
  fuse_session* session_ = nullptr;
};

}  // namespace stokefs
