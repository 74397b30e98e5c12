// Some sets of StokeFS are ordered by address, and malloc's addresses depend on all that the
// program has ever allocated. So small objects get addresses that rise in the order in which they
// are made. The memory of one is used again only if it was the last.
#include <sys/mman.h>

#include <cstdlib>

#include "core/bytes.h"
#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/scheduler.h"

namespace stokefs::simulation {
namespace {

constexpr size_t kLargestOrderedBytes = 512;
constexpr size_t kOrderedMemoryBytes = 8 * kGiB;  // Of addresses.

uint8_t* ordered_memory = nullptr;
size_t ordered_bytes = 0;
size_t last_ordered_offset = 0;

}  // namespace

extern "C" {

// The linker sends StokeFS's calls of operator new here, and not those of RocksDB, which asks
// malloc about its own objects.
void* simulated_new(size_t size) {
  if (size > kLargestOrderedBytes || !is_simulating()) {
    return ::operator new(size, std::nothrow);
  }
  if (ordered_memory == nullptr) {
    void* mapped = mmap(nullptr, kOrderedMemoryBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    STOKEFS_CHECK(mapped != MAP_FAILED);
    madvise(mapped, kOrderedMemoryBytes, MADV_HUGEPAGE);  // Only a hint.
    ordered_memory = static_cast<uint8_t*>(mapped);
  }
  last_ordered_offset = ordered_bytes;
  ordered_bytes += round_up(size + (size == 0 ? 1 : 0), alignof(std::max_align_t));
  STOKEFS_CHECK(ordered_bytes <= kOrderedMemoryBytes);
  return ordered_memory + last_ordered_offset;
}

void simulated_delete(void* object) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(object) - reinterpret_cast<uintptr_t>(ordered_memory);
  if (offset >= ordered_bytes) {
    std::free(object);  // NOLINT(cppcoreguidelines-no-malloc): the real operator new uses malloc.
  } else if (offset == last_ordered_offset) {
    ordered_bytes = offset;
  }
}

}  // extern "C"

STAND_IN(__wrap__Znwm, simulated_new);
STAND_IN(_ZdlPv, simulated_delete);
STAND_IN(_ZdlPvm, simulated_delete);

}  // namespace stokefs::simulation
