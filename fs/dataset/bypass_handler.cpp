#include "fs/dataset/bypass_handler.h"

#include <algorithm>

namespace stokefs {
namespace {

// What the library asks for ahead waits in its sockets, or else in a store's memory.
constexpr uint64_t kExtentBytes = 2 * kMiB;
constexpr uint64_t kMaxExtentsAhead = 4;  // For each store.

// While every version fits in memory. A larger one may yet be staged.
constexpr unsigned kMaxNeedlessOpens = 16;

BypassPolicy::File policy_file(const Node& file) {
  return {file.position, file.entry().size()};
}

}  // namespace

// With nulls unless the file may bypass the cache.
void BypassHandler::with_large_file(uint64_t inode, const Decide& decide) {
  const auto version = versions_.open(inode);
  if (!version || (*version)->fits_memory) {
    decide(nullptr, nullptr);
    return;
  }
  versions_.query<Node>(
      inode, [](IndexView& view, const Node& file) { return view.first_link(file); },
      lifetime_.guard([decide, open = *version](const Result<Node>& file) {
        const bool is_large = file && file->entry().size() >= kLeastBypassBytes;
        decide(open.get(), is_large ? &*file : nullptr);
      }));
}

void BypassHandler::open(uint64_t inode, int flags, pid_t thread,
                         const Callback<FileAccess>& done) {
  needless_opens_ += versions_.any_exceeds_memory() ? 0 : 1;
  if (!options_.opens_direct || needless_opens_ > kMaxNeedlessOpens ||
      !opens_.spend(Clock::now())) {
    done(FileAccess::unasked);
    return;
  }
  with_large_file(inode, [=, this](OpenVersion* version, const Node* file) {
    if (file == nullptr || (flags & kOpenThroughCache) != 0) {
      done(FileAccess::cached);
    } else {
      done(version->bypass.on_open(policy_file(*file), thread, versions_.room_bytes(),
                                   Clock::now()));
    }
  });
}

void BypassHandler::on_read(OpenVersion& version, const Node& file,
                            const BypassPolicy::Read& read) {
  if (!version.fits_memory && file.entry().size() >= kLeastBypassBytes) {
    version.bypass.on_read(policy_file(file), read, Clock::now());
  }
  if (read.is_direct) {
    opens_.on_direct_read(read.length);
    shared_.bytes_direct += read.length;
  }
}

void BypassHandler::locate(uint64_t inode, FileAccess access, const intercept::Question& question,
                           const Callback<intercept::Answer>& done) {
  // A plan goes on only as the mount sees its reads.
  if (question.cluster != options_.cluster || planner_.plan_count() > 0) {
    done(intercept::Answer{.last_inode = UINT64_MAX});
    return;
  }
  with_large_file(inode, [=, this](OpenVersion* version, const Node* file) {
    if (version == nullptr) {
      const uint64_t first = Inode{.slot = Inode::from(inode).slot}.number();
      done(intercept::Answer{.first_inode = first, .last_inode = first + UINT32_MAX});
      return;
    }
    // A file that the kernel has opened by itself is decided at its first read.
    FileAccess way = access == FileAccess::unasked ? FileAccess::direct : access;
    if (file != nullptr && access == FileAccess::unasked && question.is_first != 0) {
      way = version->bypass.on_open(policy_file(*file), static_cast<pid_t>(question.process),
                                    versions_.room_bytes(), Clock::now());
    }
    // Only the mount can get bytes from its peers.
    const bool is_shared = peers_ != nullptr && peers_->is_sharing(version->index->version().id);
    intercept::Answer answer;
    if (file != nullptr && way >= FileAccess::direct && question.offset < file->entry().size() &&
        !is_shared) {
      answer = extents_of(inode, *file, question.offset, question.length);
    }
    if (answer.length > 0) {
      const FileAccess counted =
          access == FileAccess::unasked ? FileAccess::direct_with_large_blocks : access;
      version->bypass.on_read(policy_file(*file), {question.offset, answer.length, counted, true},
                              Clock::now());
      opens_.on_direct_read(answer.length);
      shared_.bytes_intercepted += answer.length;
    }
    answer.first_inode = answer.last_inode = inode;
    done(answer);
  });
}

// They end at a hole, or at a blob that only the mount should ask for.
intercept::Answer BypassHandler::extents_of(uint64_t inode, const Node& file, uint64_t offset,
                                            uint64_t length) {
  intercept::Answer answer;
  const uint64_t size = file.entry().size();
  length = std::min({length, size - offset, answer.extents.size() / 4 * kExtentBytes});
  const uint64_t ahead = std::min(streams_.on_read(inode, offset, length, stores_.breadth()),
                                  kMaxExtentsAhead * kExtentBytes * stores_.breadth());
  const uint64_t end = ahead == 0 ? offset + length
                                  : std::min(size, round_up(offset + length + ahead, kExtentBytes));
  for (uint64_t at = offset; at < end;) {
    const uint64_t until = std::min(end, round_down(at, kExtentBytes) + kExtentBytes);
    const uint64_t data = file.entry().data();
    for (const BlobRange& range : file.home->ranges(data + at, data + until)) {
      const wire::StoreInfoData* store = range.is_hole() ? nullptr : choose_store(range);
      if (store == nullptr || answer.count == answer.extents.size()) {
        return answer;
      }
      intercept::Extent& extent = answer.extents.at(answer.count++);
      extent = {range.blob, store->id, range.offset, range.length};
      store->address.copy(extent.address.data(), extent.address.size() - 1);
      answer.length = std::min(length, answer.length + range.length);
    }
    at = until;
  }
  return answer;
}

// The library has no RDMA. The blob's id spreads the reads over its copies.
const wire::StoreInfoData* BypassHandler::choose_store(const BlobRange& range) {
  const std::vector<Id>& holders = *range.holders;
  for (size_t i = 0; i < holders.size(); ++i) {
    StoreLink& link = stores_.link(holders[(range.blob.low + i) % holders.size()]);
    if (link.condition() == StoreLink::Condition::well && !link.uses_rdma() &&
        link.info().address.size() < intercept::Extent().address.size()) {
      return &link.info();
    }
  }
  return nullptr;
}

}  // namespace stokefs
