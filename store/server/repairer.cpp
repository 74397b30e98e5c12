#include "store/server/repairer.h"

#include "core/log.h"

namespace stokefs {
namespace {

constexpr size_t kTasksAtOnce = 8;
constexpr Duration kRepairPatience = 15s;

// Without a recorded length, all of its blocks, with the zeros that fill the last.
uint32_t length_of(const wire::TaskData& task) {
  const uint64_t blocks = minus_or_zero(task.stored_bytes, kBlobHeaderBytes) / kSealedBlockBytes;
  return static_cast<uint32_t>(
      std::clamp<uint64_t>(task.length > 0 ? task.length : blocks * kBlockBytes, 1, kMaxBlobBytes));
}

}  // namespace

void Repairer::offer(const wire::TaskData& task) {
  if (task.others.empty() || in_hand_.size() == kTasksAtOnce ||
      !in_hand_.try_emplace(task.blob, task.drop).second) {
    return;
  }
  for (const wire::StoreInfoData& other : task.others) {
    stores_.link(other.id).update(other);
  }
  if (task.drop) {
    drop(task, 0);
  } else {
    copy(task);
  }
}

bool Repairer::is_dropping(const Id& blob) const {
  const auto found = in_hand_.find(blob);
  return found != in_hand_.end() && found->second;
}

void Repairer::copy(const wire::TaskData& task) {
  const BlobHeader header{
      .blob = task.blob, .owner = task.owner, .length = length_of(task), .upload = task.upload};
  const Holders sources = holders_of({});
  std::ranges::transform(task.others, std::back_inserter(*sources), &wire::StoreInfoData::id);
  stores_.read({{.holders = sources, .blob = task.blob, .length = header.length}}, Lane::bulk,
               Clock::now() + kRepairPatience,
               lifetime_.guard([this, task, header](const Result<Buffer>& data) {
                 if (!data) {
                   finish(task, data.error());
                   return;
                 }
                 const Buffer sealed(sealed_size(header.length));
                 copy_bytes(data->bytes(), sealed.bytes());
                 seal_blocks(header.blob, sealed.bytes(), header.length);
                 files_.write({}, header, sealed,
                              lifetime_.guard([this, task](const Result<void>& written) {
                                finish(task, written);
                              }));
               }));
}

// The service's word is not enough: its database may be old, and the other copies may have rotted.
void Repairer::drop(const wire::TaskData& task, size_t vouched) {
  if (vouched == task.others.size()) {
    files_.drop({task.blob}, lifetime_.guard([this, task](const Result<void>& dropped) {
      // It is spare even if the disk will not let go of it, and such a store must be able to
      // retire.
      if (!dropped) {
        log::error("{}", dropped.error().message);
      } else {
        checker_.after_drop(task.blob);
      }
      finish(task, {});
    }));
    return;
  }
  stores_.check(task.others[vouched].id, task.blob, Clock::now() + kRepairPatience,
                lifetime_.guard([this, task, vouched](const Result<void>& sound) {
                  if (sound) {
                    drop(task, vouched + 1);
                  } else {
                    finish(task, sound);
                  }
                }));
}

void Repairer::finish(const wire::TaskData& task, const Result<void>& outcome) {
  in_hand_.erase(task.blob);
  if (!outcome) {
    const Error error = outcome.error().within(
        fmt::format("cannot {} blob {}", task.drop ? "drop" : "copy", task.blob.hex()));
    log::warning("{}", error.message);
    report_({.blob = task.blob, .state = wire::CopyState::failed, .reason = error.message});
    return;
  }
  checker_.forget(task.blob);
  report_({.blob = task.blob,
           .state = task.drop ? wire::CopyState::dropped : wire::CopyState::sound,
           .upload = task.upload,
           .stored_bytes = task.drop ? 0 : task.stored_bytes});
}

}  // namespace stokefs
