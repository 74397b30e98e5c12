// What the kernel has cached of a file that could be written through a mapping. A mapping is
// written back in whole pages, so once another node writes the file too, only the bytes that differ
// from a page's twin may be stored. A twin is a copy of the page as the kernel got it.
//
// A file's only writer keeps none. For pages from that time the metadata service has a base, until
// they have been dropped from the kernel's cache. Belongs to the outbox's loop.
#pragma once

#include <bitset>

#include "client/volume/fetch.h"
#include "client/volume/outbox.h"
#include "core/work_pool.h"

namespace stokefs::scratch {

// Takes pages from the kernel's cache. It blocks until those that are dirty have been written.
using DropPages = std::function<void(uint64_t inode, uint64_t offset, uint64_t length)>;

class MappedPages : public std::enable_shared_from_this<MappedPages> {
 public:
  // What all files of a mount share.
  struct Pool {
    Pool(Outbox& way, uint64_t bytes, DropPages drop_pages)
        : outbox(way),
          memory(bytes),
          drop(std::move(drop_pages)),
          dropper(way.link().clients().loop(), 2) {}

    [[nodiscard]] bool is_full() const { return !memory.has_room(0); }

    // Has the file with the most twins give some up, well before it is full.
    void make_room();

    Outbox& outbox;
    ByteBudget memory;
    DropPages drop;
    std::vector<std::weak_ptr<MappedPages>> shared;
    WorkPool dropper;
  };

  // It begins at a page.
  struct Run {
    uint64_t offset = 0;
    Buffer bytes;
  };

  using ReadOriginal = std::function<void(uint64_t offset, uint64_t length, Callback<Buffer>)>;

  struct Cache {
    uint64_t number = 0;    // By which the kernel knows the file.
    uint64_t version = 0;   // It lacks no other's write up to this.
    ReadOriginal original;  // If the file is a copy, and the cache was filled from its original.
  };

  // `in_turn` runs an action after the writes so far.
  MappedPages(Pool& pool, uint64_t inode, Cache cache, std::function<void(Action)> in_turn);

  [[nodiscard]] uint64_t coherent_version() const { return coherent_version_; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  [[nodiscard]] bool needs_base() const { return needs_base_; }

  // Whether the kernel may be writing that page back for us, and no caller waits for it.
  [[nodiscard]] bool is_dropping(uint64_t offset) const;

  void learn(uint64_t version, uint64_t foreign_version);
  void share();

  // Has mappings show the other nodes' writes that it has learned of.
  void refresh(const Action& done);

  // Of what has gone into the cache.
  void note_read(uint64_t offset, std::span<const Buffer> parts);
  void note_write(uint64_t offset, Bytes bytes, bool follows_write_backs);

  // Stores the bytes that have changed, in the order of the runs. If there are none, the inode has
  // number 0. One at a time.
  void merge(std::vector<Run> runs, const Fence& fence, Callback<InodeData> done);

 private:
  static constexpr size_t kPagesPerGroup = 64;
  static constexpr uint64_t kGroupBytes = kPagesPerGroup * kPageBytes;

  struct Group {
    explicit Group(const ByteBudget& budget) : memory(budget.charge(kGroupBytes)) {}

    Buffer twins{kGroupBytes};
    std::bitset<kPagesPerGroup> has_twin;
    uint64_t filled = 0;  // When the cache last got a page of it, by `fills_`.
    ByteBudget::Charge memory;
  };

  // A write to a part of a page that had no twin. The base lacks it.
  struct Patch {
    size_t offset = 0;
    std::string bytes;
  };

  class Merge;

  // Empty if it has none.
  [[nodiscard]] MutableBytes twin_of(uint64_t offset) const;
  MutableBytes make_twin(uint64_t offset, bool fills_cache);
  MutableBytes make_twin_from(uint64_t offset, Bytes base);
  void write_to_twins(uint64_t offset, Bytes bytes);
  void drop_oldest_groups();
  void drop_all();
  void drop_from_cache(const Action& drop, void (MappedPages::*then)());
  void forget_dropped_groups();
  void forget_base();

  Pool& pool_;
  uint64_t inode_;
  uint64_t cached_as_;
  ReadOriginal original_;  // It stands for the base, unless this has been the copy's only writer.
  uint64_t coherent_version_;
  uint64_t alone_until_;  // The last version that is known to have no other's write.
  uint64_t foreign_version_ = 0;
  uint64_t refreshed_version_;  // The cache lacks no other's write up to this.
  std::function<void(Action)> in_turn_;
  bool is_shared_ = false;
  bool needs_base_ = true;
  bool is_dropping_all_ = false;
  std::map<uint64_t, Group> groups_;                // By number.
  std::map<uint64_t, uint64_t> dropping_;           // Groups, and their `filled` as that began.
  std::map<uint64_t, std::vector<Patch>> patches_;  // By the page's offset.
  size_t waiting_writes_ = 0;                       // For their turn to change the twins.
  uint64_t fills_ = 0;
  Timer first_drop_;
};

}  // namespace stokefs::scratch
