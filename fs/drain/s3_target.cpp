#include <flatbuffers/util.h>
#include <sys/stat.h>

#include "fs/drain/target.h"
#include "fs/s3/bucket.h"
#include "fs/source/path.h"

namespace stokefs::drain {
namespace {

// Whole objects are sent one after another, to keep their order. Parts need not wait.
constexpr uint64_t kMaxWholeBytes = 1 * kMiB;
constexpr uint64_t kLeastPartBytes = 16 * kMiB;
constexpr uint64_t kMaxParts = 10000;

bool is_utf8(const std::string& text) {
  for (const char* rest = text.c_str(); *rest != '\0';) {
    if (flatbuffers::FromUTF8(&rest) < 0) {
      return false;
    }
  }
  return true;
}

class S3Target final : public Target {
 public:
  S3Target(const S3Settings& settings, const S3Address& address, Duration patience,
           const Halt& halt)
      : prefix_(address.key),
        bucket_(settings, address.bucket, patience, halt),
        sweeper_(settings, address.bucket, 1s, never_) {}

  Result<bool> inspect() override {
    bool is_empty = true;
    const auto listed = bucket_.list(prefix_.empty() ? "" : prefix_ + "/",
                                     [&](const S3Object& object) -> Result<void> {
                                       is_empty = object.key.ends_with('/');
                                       return is_empty ? Result<void>() : Error();
                                     });
    return listed || !is_empty ? Result(is_empty) : listed.error();
  }

  Result<void> begin_round() override {
    can_sweep_ = true;
    return {};
  }
  void end_round() override {}

  Result<SharedPrepared> prepare(const Item& item, const std::string& /*twin*/,
                                 PieceReader& content) override {
    if (!S_ISDIR(item.inode.mode) && !is_utf8(item.path)) {
      return fail(Errc::invalid, "S3 takes only names in UTF-8.\nRename it or remove it.");
    }
    const auto object = std::make_shared<Object>(*this);
    const uint64_t size = item.inode.size;
    if (!S_ISREG(item.inode.mode) || size <= kMaxWholeBytes) {
      object->whole = S_ISREG(item.inode.mode) ? TRY(content.next(kMaxWholeBytes, false)).bytes
                                               : Buffer::copy_of(bytes_of(item.inode.target));
      return {object};
    }
    object->upload = TRY(bucket_.begin_upload(key_of(item.path, item.inode.mode)));
    const uint64_t part_bytes = round_up(divide_up(size, kMaxParts), kLeastPartBytes);
    for (uint64_t part = 0; part < divide_up(size, part_bytes); ++part) {
      TRY(bucket_.add_part(object->upload, TRY(content.next(part_bytes, false)).bytes.bytes()));
    }
    return {object};
  }

  Result<void> publish(const std::string& path, const Item& item, Prepared& prepared,
                       uint32_t old_mode) override {
    const uint32_t mode = item.inode.mode;
    TRY(old_mode != 0 && (old_mode & S_IFMT) != (mode & S_IFMT) ? remove(path, old_mode)
                                                                : Result<void>());
    auto& object = static_cast<Object&>(prepared);
    if (object.upload.id.empty()) {
      return S_ISDIR(mode) ? Result<void>() : bucket_.put(key_of(path, mode), object.whole.bytes());
    }
    TRY(bucket_.finish(object.upload));
    object.upload.id.clear();
    if (TRY(bucket_.find(object.upload.key)).size != item.inode.size) {
      return fail(Errc::damaged, "S3 has made an object of another size");
    }
    return {};
  }

  Result<void> set_attributes(const Item& /*item*/) override { return {}; }

  Result<void> remove(const std::string& path, uint32_t mode) override {
    const Result<void> gone = S_ISDIR(mode) ? Result<void>() : bucket_.remove(key_of(path, mode));
    // No object has a name that S3 refuses.
    return gone || gone.error().code == Errc::name_too_long ? Result<void>() : gone;
  }

  Result<void> settle() override { return {}; }

 private:
  struct Object final : Prepared {
    explicit Object(S3Target& owner) : target(owner) {}
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    ~Object() override {
      if (!upload.id.empty() && target.can_sweep_ && !target.sweeper_.abort(upload)) {
        target.can_sweep_ = false;
      }
    }

    S3Target& target;
    Buffer whole;
    Bucket::Upload upload;
  };

  [[nodiscard]] std::string key_of(std::string_view path, uint32_t mode) const {
    return joined(prefix_, path).append(S_ISLNK(mode) ? kLinkSuffix : "");
  }

  std::string prefix_;
  Bucket bucket_;

  // For aborting uploads, which is worth a short try even after a stop signal.
  Halt never_;
  Bucket sweeper_;
  std::atomic<bool> can_sweep_ = true;
};

}  // namespace

Result<std::unique_ptr<Target>> open_s3_target(const scratch::VolumeData& volume, Duration patience,
                                               const Halt& halt) {
  return {std::make_unique<S3Target>(TRY(S3Settings::find(volume.endpoint)),
                                     TRY(S3Address::parse(volume.target)), patience, halt)};
}

}  // namespace stokefs::drain
