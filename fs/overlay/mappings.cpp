#include "fs/overlay/mappings.h"

#include <fcntl.h>
#include <unistd.h>

namespace stokefs::overlay {
namespace {

constexpr uint64_t kMostPrivateBytes = 64 * kMiB;  // LMDB's table for a million readers.

}  // namespace

void Mappings::add(uint64_t node, uint64_t descriptor, ReadOriginal original) {
  std::shared_ptr<File>& file = by_node_[node];
  if (!file) {
    file = std::make_shared<File>(File{.original = std::move(original)});
  }
  file->descriptors.insert(descriptor);
}

void Mappings::remove(uint64_t node, uint64_t descriptor) {
  const auto found = by_node_.find(node);
  if (found == by_node_.end()) {
    return;
  }
  File& file = *found->second;
  file.descriptors.erase(descriptor);
  if (file.descriptors.empty()) {
    files_.release(file.handle);
    by_node_.erase(found);
  }
}

void Mappings::make_private(uint64_t node) {
  if (const auto found = by_node_.find(node); found != by_node_.end()) {
    found->second->is_private = true;
    files_.release(std::exchange(found->second->handle, 0));
  }
}

void Mappings::keep_private_pages(uint64_t node, uint64_t offset, const Buffer& bytes) {
  if (!knows(node) || follows(node) || offset >= kMostPrivateBytes) {
    return;
  }
  for (uint64_t at = 0; at < bytes.size(); at += kPageBytes) {
    by_node_.at(node)->private_pages[offset + at] =
        Buffer::copy_of(bytes.bytes().subspan(at, std::min(kPageBytes, bytes.size() - at)));
  }
}

void Mappings::forget_private_pages(uint64_t node) {
  if (knows(node)) {
    by_node_.at(node)->private_pages.clear();
  }
}

std::vector<Buffer> Mappings::with_private_pages(uint64_t node, uint64_t offset,
                                                 std::vector<Buffer> parts) const {
  if (!knows(node) || by_node_.at(node)->private_pages.empty()) {
    return parts;
  }
  const Buffer whole = joined(parts);
  const auto& pages = by_node_.at(node)->private_pages;
  for (auto page = pages.lower_bound(offset);
       page != pages.end() && page->first < offset + whole.size(); ++page) {
    const MutableBytes place = whole.bytes().subspan(page->first - offset);
    copy_bytes(page->second.bytes().first(std::min(place.size(), page->second.size())), place);
  }
  return {whole};
}

bool Mappings::follows(uint64_t node) const {
  const auto found = by_node_.find(node);
  return found != by_node_.end() && !found->second->is_private;
}

void Mappings::follow(uint64_t node, uint64_t inode, uint64_t version, const Callback<void>& done) {
  const std::shared_ptr<File> file = follows(node) ? by_node_.at(node) : nullptr;
  if (!file || (file->handle != 0 && !files_.is_fenced(file->handle))) {
    done({});
    return;
  }
  file->waiters.push_back(done);
  if (file->waiters.size() > 1) {
    return;
  }
  files_.release(std::exchange(file->handle, 0));
  open(inode, {node, version, file->original}, [this, file](const Result<uint64_t>& handle) {
    if (handle && (file->descriptors.empty() || file->is_private)) {
      files_.release(*handle);
    } else if (handle) {
      file->handle = *handle;
      file->original = nullptr;  // From now on, pages come from the copy.
    }
    for (const Callback<void>& waiter : std::exchange(file->waiters, {})) {
      waiter(handle ? Result<void>() : handle.error());
    }
  });
}

// A commit that names version 0 is checked against nothing.
void Mappings::open(uint64_t inode, scratch::MappedPages::Cache cache,
                    const Callback<uint64_t>& done) {
  cache.version = std::max<uint64_t>(cache.version, 1);
  files_.open(
      {.inode = inode}, {.flags = O_RDWR, .thread = getpid(), .cache = std::move(cache)},
      then(done, [done](const scratch::FileSystem::Opened& opened) { done(opened.handle); }));
}

}  // namespace stokefs::overlay
