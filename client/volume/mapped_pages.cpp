#include "client/volume/mapped_pages.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

// Dropping is slow for dirty pages, so a short job is spared it. Till then the base holds space.
constexpr Duration kBaseTime = 10s;
constexpr uint64_t kMostGroupsPerDrop = 16;  // Reads may be waiting for it.

}  // namespace

// Reads what the runs' places hold now, puts the changed bytes in, and commits that unless someone
// has written there meanwhile.
class MappedPages::Merge : public std::enable_shared_from_this<Merge> {
 public:
  Merge(std::shared_ptr<MappedPages> pages, std::vector<Run> runs, Fence fence,
        Callback<InodeData> done)
      : pages_(std::move(pages)), fence_(std::move(fence)), done_(std::move(done)) {
    for (Run& run : runs) {
      parts_.push_back({.run = std::move(run)});
    }
  }

  void begin() {
    unfinished_ = 1;
    for (Part& part : parts_) {
      bool lacks_twin = false;
      for (uint64_t at = 0; at < part.run.bytes.size(); at += kPageBytes) {
        lacks_twin |= pages_->twin_of(part.run.offset + at).empty();
      }
      if (lacks_twin && pages_->original_) {
        get_original(part);
      } else if (lacks_twin) {
        get(part, part.base, true);
      }
      get(part, part.present, false);
    }
    take_fetch();
  }

 private:
  struct Part {
    Run run;
    Result<Fetched> base = Error();
    Result<Fetched> present = Error();
    Buffer changed;  // For each byte, whether it differs from its twin.
  };

  [[nodiscard]] VolumeLink& link() const { return pages_->pool_.outbox.link(); }

  void get(const Part& part, Result<Fetched>& into, bool in_base) {
    ++unfinished_;
    fetch(link(),
          {.inode = pages_->inode_,
           .offset = part.run.offset,
           .length = part.run.bytes.size(),
           .in_base = in_base},
          Lane::demand,
          pages_->pool_.outbox.guard([self = shared_from_this(), &into](Result<Fetched> fetched) {
            into = std::move(fetched);
            self->take_fetch();
          }));
  }

  void get_original(Part& part) {
    ++unfinished_;
    pages_->original_(
        part.run.offset, part.run.bytes.size(),
        pages_->pool_.outbox.guard([self = shared_from_this(), &part](const Result<Buffer>& bytes) {
          if (bytes) {
            part.base = Fetched{.bytes = *bytes, .first_version = self->pages_->coherent_version_};
          }
          self->take_fetch();
        }));
  }

  void take_fetch() {
    if (--unfinished_ > 0) {
      return;
    }
    for (Part& part : parts_) {
      Result<void> outcome = part.present ? Result<void>() : part.present.error();
      if (outcome && part.changed.size() == 0) {
        outcome = find_changes(part);
      }
      if (!outcome) {
        done_(outcome.error());
        return;
      }
    }
    store();
  }

  // What the run's pages held while this node was the only writer.
  [[nodiscard]] Result<Bytes> base_of(const Part& part) const {
    const uint64_t coherent = pages_->coherent_version_;
    if (part.base && part.base->first_version >= coherent &&
        part.base->foreign_version <= coherent) {
      return Bytes(part.base->bytes.bytes());
    }
    if (part.present->newest_write <= pages_->alone_until_) {
      return Bytes(part.present->bytes.bytes());
    }
    return fail(Errc::io,
                "another node has written the same pages, and it is no longer known which of their "
                "bytes a mapping has changed");
  }

  Result<void> find_changes(Part& part) const {
    const Bytes written = part.run.bytes.bytes();
    part.changed = Buffer(written.size());
    for (uint64_t at = 0; at < written.size(); at += kPageBytes) {
      const Bytes page = written.subspan(at, std::min(kPageBytes, written.size() - at));
      MutableBytes twin = pages_->twin_of(part.run.offset + at);
      if (twin.empty()) {
        const Bytes base = TRY(base_of(part));
        twin =
            pages_->make_twin_from(part.run.offset + at, base.subspan(std::min(at, base.size())));
      }
      std::ranges::transform(page, twin, part.changed.data() + at, std::not_equal_to());
      copy_bytes(page, twin);
    }
    return {};
  }

  // By page. A page may be in several runs. Another node may have cut the file short.
  [[nodiscard]] std::map<uint64_t, std::string> merged_pages() const {
    std::map<uint64_t, std::string> pages;
    for (const Part& part : parts_) {
      const Bytes written = part.run.bytes.bytes();
      const std::string_view present = text_of(part.present->bytes.bytes());
      const size_t size = std::min(written.size(), present.size());
      for (uint64_t at = 0; at < size; at += kPageBytes) {
        const Bytes changed = part.changed.bytes().subspan(at, std::min(kPageBytes, size - at));
        if (std::ranges::all_of(changed, std::logical_not())) {
          continue;
        }
        std::string& page = pages[part.run.offset + at];
        if (page.size() < changed.size()) {
          page += present.substr(at + page.size(), changed.size() - page.size());
        }
        for (size_t i = 0; i < changed.size(); ++i) {
          page[i] = changed[i] != 0 ? static_cast<char>(written[at + i]) : page[i];
        }
      }
    }
    return pages;
  }

  void store() {
    const std::map<uint64_t, std::string> pages = merged_pages();
    CommitRequestData request{.inode = pages_->inode_, .if_unwritten_since = UINT64_MAX};
    for (const Part& part : parts_) {
      request.if_unwritten_since =
          std::min(request.if_unwritten_since, part.present->first_version);
    }
    if (pages.empty()) {
      done_(InodeData());
    } else if (pages.size() * kPageBytes <= kMaxInlineBytes && link().may_inline()) {
      for (const auto& [offset, page] : pages) {
        request.extents.push_back(
            {.offset = offset, .length = static_cast<uint32_t>(page.size()), .data = page});
      }
      commit(request, {});
    } else {
      BlobBuilder blob;
      for (const auto& [offset, page] : pages) {
        blob.add(offset, bytes_of(page));
      }
      request.extents = blob.extents();
      pages_->pool_.outbox.send(blob,
                                [self = shared_from_this(), request](const Result<void>& sent) {
                                  self->commit(request, sent);
                                });
    }
  }

  void commit(const CommitRequestData& request, const Result<void>& sent) {
    const Callback<InodeData> take =
        pages_->pool_.outbox.guard([self = shared_from_this(), blob = request.extents.front().blob](
                                       const Result<InodeData>& inode) {
          if (!inode && !blob.empty()) {
            self->pages_->pool_.outbox.discard(blob);
          }
          if (!inode && inode.error().code == Errc::overtaken) {
            self->begin();
          } else {
            self->done_(inode);
          }
        });
    if (sent) {
      link().call(kCommit, request, take, {.fence = fence_});
    } else {
      take(sent.error());
    }
  }

  std::shared_ptr<MappedPages> pages_;
  Fence fence_;
  Callback<InodeData> done_;
  std::vector<Part> parts_;
  size_t unfinished_ = 0;
};

MappedPages::MappedPages(Pool& pool, uint64_t inode, Cache cache,
                         std::function<void(Action)> in_turn)
    : pool_(pool),
      inode_(inode),
      cached_as_(cache.number),
      original_(std::move(cache.original)),
      coherent_version_(cache.version),
      alone_until_(cache.version),
      refreshed_version_(cache.version),
      in_turn_(std::move(in_turn)),
      first_drop_(pool.outbox.link().clients().loop()) {}

void MappedPages::learn(uint64_t version, uint64_t foreign_version) {
  foreign_version_ = std::max(foreign_version_, foreign_version);
  if (foreign_version > coherent_version_) {
    share();
  } else {
    alone_until_ = std::max(alone_until_, version);
  }
  if (!is_shared_) {
    original_ = nullptr;
  }
}

void MappedPages::share() {
  if (!std::exchange(is_shared_, true)) {
    pool_.shared.push_back(weak_from_this());
    first_drop_.start(kBaseTime, pool_.outbox.guard([this] { drop_all(); }));
  }
}

void MappedPages::refresh(const Action& done) {
  if (foreign_version_ <= refreshed_version_) {
    done();
    return;
  }
  pool_.dropper.submit<void>(
      [&drop = pool_.drop, inode = cached_as_] {
        drop(inode, 0, 0);
        return Result<void>();
      },
      [self = shared_from_this(), version = foreign_version_, done](const Result<void>&) {
        self->refreshed_version_ = std::max(self->refreshed_version_, version);
        done();
      });
}

MutableBytes MappedPages::twin_of(uint64_t offset) const {
  const auto group = groups_.find(offset / kGroupBytes);
  const size_t page = offset % kGroupBytes / kPageBytes;
  if (group == groups_.end() || !group->second.has_twin.test(page)) {
    return {};
  }
  return group->second.twins.bytes().subspan(page * kPageBytes, kPageBytes);
}

// Of zeros, which is what the kernel has beyond the file's end.
MutableBytes MappedPages::make_twin(uint64_t offset, bool fills_cache) {
  const auto [place, is_new] = groups_.try_emplace(offset / kGroupBytes, pool_.memory);
  Group& group = place->second;
  if (fills_cache || is_new) {
    group.filled = ++fills_;
  }
  group.has_twin.set(offset % kGroupBytes / kPageBytes);
  if (fills_cache) {
    patches_.erase(offset);
  }
  const MutableBytes twin = twin_of(offset);
  std::ranges::fill(twin, 0);
  return twin;
}

MutableBytes MappedPages::make_twin_from(uint64_t offset, Bytes base) {
  const MutableBytes twin = make_twin(offset, false);
  copy_bytes(base.first(std::min(base.size(), kPageBytes)), twin);
  if (const auto patches = patches_.extract(offset)) {
    for (const Patch& patch : patches.mapped()) {
      copy_bytes(bytes_of(patch.bytes), twin.subspan(patch.offset));
    }
  }
  return twin;
}

void MappedPages::note_read(uint64_t offset, std::span<const Buffer> parts) {
  if (!is_shared_ || offset % kPageBytes != 0) {
    return;
  }
  MutableBytes twin;
  for (const Buffer& part : parts) {
    for (Bytes rest = part.bytes(); !rest.empty();) {
      if (twin.empty()) {
        twin = make_twin(offset, true);
      }
      const size_t count = std::min(rest.size(), twin.size());
      copy_bytes(rest.first(count), twin);
      twin = twin.subspan(count);
      rest = rest.subspan(count);
      offset += count;
    }
  }
  pool_.make_room();
}

// A write-back that came before it must be compared with the twins as they were then.
void MappedPages::note_write(uint64_t offset, Bytes bytes, bool follows_write_backs) {
  if (!follows_write_backs && waiting_writes_ == 0) {
    write_to_twins(offset, bytes);
    return;
  }
  ++waiting_writes_;
  in_turn_([self = shared_from_this(), offset, copy = Buffer::copy_of(bytes)] {
    --self->waiting_writes_;
    self->write_to_twins(offset, copy.bytes());
  });
}

void MappedPages::write_to_twins(uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const size_t skipped = offset % kPageBytes;
    const Bytes part = bytes.first(std::min(bytes.size(), kPageBytes - skipped));
    const MutableBytes twin = part.size() == kPageBytes ? make_twin(offset, true) : twin_of(offset);
    if (!twin.empty()) {
      copy_bytes(part, twin.subspan(skipped));
    } else if (needs_base_) {
      patches_[offset - skipped].push_back({skipped, std::string(text_of(part))});
    }
    bytes = bytes.subspan(part.size());
    offset += part.size();
  }
  pool_.make_room();
}

void MappedPages::merge(std::vector<Run> runs, const Fence& fence, Callback<InodeData> done) {
  pool_.make_room();
  std::make_shared<Merge>(shared_from_this(), std::move(runs), fence, std::move(done))->begin();
}

bool MappedPages::is_dropping(uint64_t offset) const {
  return is_dropping_all_ || dropping_.contains(offset / kGroupBytes);
}

void MappedPages::Pool::make_room() {
  std::erase_if(shared, [](const auto& pages) { return pages.expired(); });
  if (shared.empty() || memory.used_bytes() <= memory.limit_bytes() / 4 * 3) {
    return;
  }
  const auto size_of = [](const auto& pages) { return pages.lock()->groups_.size(); };
  std::ranges::max(shared, {}, size_of).lock()->drop_oldest_groups();
}

void MappedPages::drop_oldest_groups() {
  if (!dropping_.empty() || groups_.empty()) {
    return;
  }
  std::vector<uint64_t> oldest;
  oldest.reserve(groups_.size());
  for (const auto& [number, group] : groups_) {
    oldest.push_back(number);
  }
  std::ranges::sort(oldest, {}, [this](uint64_t number) { return groups_.at(number).filled; });
  oldest.resize(std::min(divide_up(oldest.size(), 4), kMostGroupsPerDrop));
  for (const uint64_t number : oldest) {
    dropping_[number] = groups_.at(number).filled;
  }
  drop_from_cache(
      [&drop = pool_.drop, inode = cached_as_, oldest] {
        for (const uint64_t number : oldest) {
          drop(inode, number * kGroupBytes, kGroupBytes);
        }
      },
      &MappedPages::forget_dropped_groups);
}

// But for those of which the cache has had a page again.
void MappedPages::forget_dropped_groups() {
  for (const auto& [number, filled] : std::exchange(dropping_, {})) {
    if (groups_.at(number).filled == filled) {
      groups_.erase(number);
    }
  }
  pool_.make_room();
}

void MappedPages::drop_all() {
  is_dropping_all_ = true;
  drop_from_cache([&drop = pool_.drop, inode = cached_as_] { drop(inode, 0, 0); },
                  &MappedPages::forget_base);
}

void MappedPages::forget_base() {
  is_dropping_all_ = needs_base_ = false;
  patches_.clear();
}

// `then` follows once the last write-backs of those pages have been merged.
void MappedPages::drop_from_cache(const Action& drop, void (MappedPages::*then)()) {
  const Action go_on = [pages = weak_from_this(), then] {
    if (const auto self = pages.lock()) {
      std::invoke(then, *self);
    }
  };
  pool_.dropper.submit<void>(
      [drop] {
        drop();
        return Result<void>();
      },
      [in_turn = in_turn_, go_on](const Result<void>&) { in_turn(go_on); });
}

}  // namespace stokefs::scratch
