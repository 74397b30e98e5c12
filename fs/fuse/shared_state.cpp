#include "fs/fuse/shared_state.h"

#include <sys/mman.h>

namespace stokefs {

Result<std::shared_ptr<SharedState>> SharedState::map() {
  void* memory = mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    return os_error(errno, "cannot get shared memory");
  }
  std::shared_ptr<SharedState> state(new (memory) SharedState,
                                     [](SharedState* gone) { munmap(gone, sizeof(SharedState)); });
  state->client = Id::random();
  state->session = Id::random();
  return state;
}

Result<uint32_t> SharedState::slot_of(const Id& version) {
  for (uint32_t slot = slot_count; slot > 0; --slot) {
    if (version_in(slot) == version) {
      return slot;
    }
  }
  if (slot_count == kMaxSlots) {
    return fail(Errc::io, "this mount has opened {} versions; mount again", kMaxSlots);
  }
  slots.at(slot_count) = {version.high, version.low};
  return ++slot_count;
}

Id SharedState::version_in(uint32_t slot) const {
  if (slot == 0 || slot > slot_count) {
    return {};
  }
  return {.high = slots.at(slot - 1)[0], .low = slots.at(slot - 1)[1]};
}

}  // namespace stokefs
