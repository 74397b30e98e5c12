#include "fs/fuse/journal.h"

#include <linux/fuse.h>
#include <sys/mman.h>

#include <array>
#include <atomic>

namespace stokefs {
namespace {

constexpr uint32_t kSlots = 65536;
constexpr size_t kSlotBytes = 504;  // For a lookup of 255 bytes. Only a plan is longer.

// The kernel gives requests only to a buffer that could take the largest write.
constexpr size_t kInboxBytes = 2 * size_t{kMaxFuseWriteBytes};

}  // namespace

// Zero-filled, and backed by memory only where it is touched.
struct Journal::Memory {
  struct Slot {
    std::atomic<uint64_t> length;  // 0 while it is free.
    std::array<uint8_t, kSlotBytes> bytes;
  };

  std::array<uint8_t, kInboxBytes> inbox;
  std::atomic<uint32_t> slots_touched;
  std::array<Slot, kSlots> slots;
};

Result<std::unique_ptr<Journal>> Journal::map() {
  void* start = mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return os_error(errno, "cannot map the journal of requests");
  }
  return std::unique_ptr<Journal>(new Journal(
      {static_cast<Memory*>(start), [](Memory* memory) { munmap(memory, sizeof(Memory)); }}));
}

MutableBytes Journal::inbox() const {
  return memory_->inbox;
}

std::vector<Journal::Entry> Journal::take_over() {
  std::vector<Entry> left;
  const auto last = load<fuse_in_header>(inbox());
  bool last_is_recorded = last.len < sizeof(last);
  for (uint32_t number = 0; number < memory_->slots_touched; ++number) {
    const Memory::Slot& slot = memory_->slots.at(number);
    if (slot.length == 0) {
      free_.push_back(number);
      continue;
    }
    left.push_back({Bytes(slot.bytes).first(slot.length), hold(number)});
    last_is_recorded |= load<fuse_in_header>(slot.bytes).unique == last.unique;
  }
  if (!last_is_recorded) {
    left.push_back({inbox().first(std::min<size_t>(last.len, kInboxBytes)), record(last.len)});
  }
  return left;
}

std::shared_ptr<void> Journal::record(size_t length) {
  if (free_.empty() && memory_->slots_touched < kSlots) {
    free_.push_back(memory_->slots_touched++);
  }
  if (free_.empty()) {
    return nullptr;
  }
  length = std::min(length, kSlotBytes);
  const uint32_t number = free_.back();
  free_.pop_back();
  Memory::Slot& slot = memory_->slots.at(number);
  copy_bytes(inbox().first(length), slot.bytes);
  slot.length = length;
  return hold(number);
}

std::shared_ptr<void> Journal::hold(uint32_t slot) {
  return {&memory_->slots.at(slot), [this, slot](Memory::Slot* held) {
            held->length = 0;
            free_.push_back(slot);
          }};
}

}  // namespace stokefs
