#include "client/volume/known_names.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxDirectories = 64;

}  // namespace

bool KnownNames::lacks(const InodeData& directory, std::string_view name) {
  const Names* names = directories_.use(directory.number);
  return names != nullptr && names->changed == directory.changed &&
         name.size() <= kMaxEntryNameBytes && !names->hashes.test(bit_of(name));
}

void KnownNames::learn(const InodeData& directory, uint64_t changed_before,
                       std::string_view added) {
  Names* names = directories_.use(directory.number);
  if (names != nullptr && names->changed >= directory.changed) {
    return;
  }
  if (directory.entries == 0) {
    directories_.put(directory.number, {.changed = directory.changed});
    if (directories_.size() > kMaxDirectories) {
      directories_.erase_oldest();
    }
  } else if (names != nullptr && names->changed == changed_before) {
    names->changed = directory.changed;
    names->hashes.set(bit_of(added));
  }
}

}  // namespace stokefs::scratch
