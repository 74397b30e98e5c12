#include "transfer/stage/overflow.h"

#include <sys/statvfs.h>

#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr uint64_t kMaxSendingBytes = 64 * kMiB;

Error cannot_hold(const Error& cause) {
  const Error error =
      cause.within("cannot keep what the stores lack room for in " + quote(temporary_directory()));
  return error.with_remedy("Set TMPDIR to another directory, or give the archive as a file.");
}

}  // namespace

// The uploader would evict for a blob that has no place, so the place is taken first. Blobs take
// turns, or one could take the room that has just been made for those in the file.
Result<void> Overflow::add(SealedBlob blob, Action done) {
  const std::scoped_lock lock(mutex_);
  const wire::BlobWishData wish{
      .id = blob.id, .stored_bytes = stored_size(blob.length), .length = blob.length};
  const auto placed =
      thread_.ask(meta_rpc::kAllocate, {.upload = lease_.upload().id, .blobs = {wish}});
  if (placed) {
    send(std::move(blob), std::move(done));
    return {};
  }
  if (placed.error().code != Errc::no_space) {
    return placed.error();
  }
  if (const auto opened = prepare_file(); !opened) {
    return cannot_hold(opened.error());
  }
  stored_bytes_ += wish.stored_bytes;
  const Bytes blocks = blob.blocks.bytes();
  if (file_bytes_ + blocks.size() > max_file_bytes_ ||
      !write_at(file_.get(), blocks, file_bytes_)) {  // As under a quota.
    TRY(lease_.make_room({.stored_bytes = stored_bytes_}));
    send(std::move(blob), std::move(done));
    return flush();
  }
  file_bytes_ += blocks.size();
  blob.blocks = {};
  waiting_.push_back(std::move(blob));
  done();
  return {};
}

// Other programs need that disk too, so it takes half of what is free.
Result<void> Overflow::prepare_file() {
  if (!file_) {
    file_ = TRY(make_temporary_file());
    struct statvfs disk{};
    TRY(checked(fstatvfs(file_.get(), &disk), "its room is unknown"));
    max_file_bytes_ = disk.f_bavail * disk.f_frsize / 2;
  }
  return {};
}

void Overflow::send(SealedBlob blob, Action done) {
  const uint64_t bytes = stored_size(blob.length);
  *sending_bytes_ += bytes;
  uploader_.send(std::move(blob), [&token = context_.cancel_token(), sending = sending_bytes_,
                                   bytes, done = std::move(done)] {
    token.change([&] { *sending -= bytes; });
    done();
  });
}

Result<void> Overflow::await_sending_at_most(uint64_t bytes) {
  TRY(context_.cancel_token().wait([&] { return *sending_bytes_ <= bytes; }));
  return bytes == 0 ? uploader_.await_receipts() : Result<void>();
}

// The blocks were sealed before they were written here, so a store refuses any that have changed.
Result<void> Overflow::flush() {
  uint64_t offset = 0;
  for (SealedBlob& blob : std::exchange(waiting_, {})) {
    TRY(await_sending_at_most(kMaxSendingBytes));
    blob.blocks = Buffer(sealed_size(blob.length));
    const auto count = read_at(file_.get(), blob.blocks.bytes(), offset);
    if (!count) {
      return cannot_hold(count.error());
    }
    offset += blob.blocks.size();
    send(std::move(blob), [] {});
  }
  file_ = Fd();
  file_bytes_ = stored_bytes_ = 0;
  return await_sending_at_most(0);
}

}  // namespace stokefs
