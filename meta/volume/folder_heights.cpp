#include "meta/volume/folder_heights.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

uint32_t height_of(const SubfoldersData& record) {
  return record.heights.empty() ? 0 : record.heights.back().height + 1;
}

// One that goes may be from before format 5, and so never have been counted.
void add(SubfoldersData& record, uint32_t height, int step) {
  auto& all = record.heights;
  const auto place = std::ranges::lower_bound(all, height, {}, &HeightCountData::height);
  if (place == all.end() || place->height != height) {
    if (step > 0) {
      all.insert(place, {.height = height, .folders = 1});
    }
  } else if (place->folders += step; place->folders == 0) {
    all.erase(place);
  }
}

}  // namespace

Result<uint32_t> FolderHeights::of(uint64_t folder) const {
  const auto record = TRY(txn_.find<SubfoldersData>(txn_.key(Part::subfolders, folder)));
  return record ? height_of(*record) : 0;
}

Result<void> FolderHeights::count(uint64_t parent, uint64_t subfolder, int step) {
  const uint32_t height = TRY(of(subfolder));
  std::vector<std::pair<uint32_t, int>> steps{{height, step}};
  while (parent != kRoot) {
    const std::string key = txn_.key(Part::subfolders, parent);
    SubfoldersData record = TRY(txn_.find<SubfoldersData>(key)).value_or(SubfoldersData());
    const uint32_t before = height_of(record);
    for (const auto& [each_height, each_step] : steps) {
      add(record, each_height, each_step);
    }
    record.heights.empty() ? txn_.erase(key) : txn_.put(key, encode(record));
    if (height_of(record) == before) {
      break;
    }
    steps = {{before, -1}, {height_of(record), 1}};
    parent = TRY(txn_.inode(parent)).parent;
  }
  return {};
}

}  // namespace stokefs::scratch
