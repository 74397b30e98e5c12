#include "fs/dataset/open_versions.h"

#include <algorithm>

#include "core/memory.h"
#include "fs/dataset/memory_plan.h"

namespace stokefs {
namespace {

bool fits_memory(const wire::VersionInfoData& version, uint64_t room_bytes) {
  return kernel_bytes_for(version.files, version.bytes, kernel_page_bytes()) < room_bytes / 4 * 3;
}

}  // namespace

Result<SharedVersion> OpenVersions::open(uint64_t inode) {
  const uint32_t slot = Inode::from(inode).slot;
  auto known = by_slot_.find(slot);
  if (known == by_slot_.end()) {
    TRY(top_.check_known());
    const wire::VersionInfoData* version = top_.find(shared_.version_in(slot));
    if (version == nullptr) {
      return fail(Errc::stale, "the version has been removed");
    }
    shared_.has_shown_xattrs = shared_.has_shown_xattrs || version->has_xattrs;
    if (version->has_xattrs && shared_.has_ended_xattrs) {
      log::warning(
          "{} has ACLs or attributes, which only a new mount can show. Here its modes let in "
          "nobody whom an ACL shuts out",
          label_of(*version));
    }
    const auto dataset = std::make_shared<OpenVersion>(
        OpenVersion{.index = sources_.open(segments_, *version),
                    .first_inode = Inode{.slot = slot}.number(),
                    .fits_memory = fits_memory(*version, page_cache_room()),
                    .pass = std::make_shared<PassReporter>(meta_, shared_.client, version->id)});
    known = by_slot_.emplace(slot, dataset).first;
  }
  use_.touch(known->second->index->version().id);
  return known->second;
}

void OpenVersions::refresh(uint64_t room_bytes) {
  room_bytes_ = room_bytes;
  for (const auto& [slot, dataset] : by_slot_) {
    dataset->fits_memory = fits_memory(dataset->index->version(), room_bytes);
    dataset->policy.forget_old(Clock::now());
  }
}

bool OpenVersions::any_exceeds_memory() const {
  return std::ranges::any_of(
             top_.listed(),
             [this](const auto* version) { return !fits_memory(*version, room_bytes_); }) ||
         std::ranges::any_of(by_slot_, [](const auto& each) { return !each.second->fits_memory; });
}

std::vector<Id> OpenVersions::close_removed() {
  std::vector<Id> removed;
  std::erase_if(by_slot_, [&](const auto& each) {
    const Id& version = each.second->index->version().id;
    const bool is_removed = top_.find(version) == nullptr;
    if (is_removed) {
      removed.push_back(version);
    }
    return is_removed;
  });
  return removed;
}

}  // namespace stokefs
