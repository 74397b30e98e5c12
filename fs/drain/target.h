// Where a volume drains to: a directory or an S3 prefix. Its calls block. Only prepare() may be
// called by several threads at once.
#pragma once

#include <set>

#include "fs/drain/piece_reader.h"

namespace stokefs::drain {

// A target keeps what it has not finished in a folder whose name begins so.
constexpr std::string_view kWorkshopPrefix = ".stokefs-drain-";

// On S3 a symbolic link is an object whose key ends so.
constexpr std::string_view kLinkSuffix = ".stokefs-link";

// A regular file, symbolic link or folder, as it is to be at the target.
struct Item {
  std::string path;
  scratch::InodeData inode;
  uint64_t order = 0;
};

class Target {
 public:
  // An item that is at the target, whole and checked, and cannot be seen yet.
  struct Prepared {
    virtual ~Prepared() = default;
  };
  using SharedPrepared = std::shared_ptr<Prepared>;

  virtual ~Target() = default;

  // For a new volume. It makes the target if it can, and says whether it is empty.
  virtual Result<bool> inspect() = 0;

  virtual Result<void> begin_round() = 0;
  virtual void end_round() = 0;

  // `twin`, unless it is empty, is a path that should have the same content.
  virtual Result<SharedPrepared> prepare(const Item& item, const std::string& twin,
                                         PieceReader& content) = 0;

  // In one step, and after all earlier ones. `old_mode` is of what it replaces, or 0.
  virtual Result<void> publish(const std::string& path, const Item& item, Prepared& prepared,
                               uint32_t old_mode) = 0;

  // What is not there is no error for these two, nor is a folder that is not empty.
  virtual Result<void> set_attributes(const Item& item) = 0;
  virtual Result<void> remove(const std::string& path, uint32_t mode) = 0;

  // Makes all that has been done durable.
  virtual Result<void> settle() = 0;

  // A new path under which a folder can be built unseen. Empty if folders cannot be moved.
  virtual std::string hidden_path() { return {}; }

  // Puts such a folder in place. What was there and is not replaced stays, unless it is `dropped`.
  virtual Result<void> move_folder(const std::string& /*built*/, const std::string& /*path*/,
                                   const std::set<std::string>& /*dropped*/) {
    return fail(Errc::unsupported, "it cannot move folders");
  }
};

// An absolute path, or an address with no final slash.
Result<std::string> target_in_normal_form(const std::string& given);

Result<std::unique_ptr<Target>> open_target(const scratch::VolumeData& volume, Duration patience,
                                            const Halt& halt);
std::unique_ptr<Target> open_directory_target(const scratch::VolumeData& volume);
Result<std::unique_ptr<Target>> open_s3_target(const scratch::VolumeData& volume, Duration patience,
                                               const Halt& halt);

// What a mirror holds of an item's attributes, and the whole of one.
uint64_t attributes_hash(const scratch::InodeData& inode);
scratch::MirrorData mirror_of(const Item& item);

}  // namespace stokefs::drain
