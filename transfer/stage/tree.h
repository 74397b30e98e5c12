// The one tree that a listing makes, once repeats, clashes and hard links are settled, and its
// entries in the order of the index. For one thread; the listing must not change meanwhile.
#pragma once

#include "meta/protocol/segment_builder.h"
#include "transfer/stage/intake.h"
#include "transfer/stage/ledger.h"

namespace stokefs {

// A file or link of a source, with a hard link's facts being its target's.
struct Settled {
  Found found;
  Id key;  // Of its first chunk.

  [[nodiscard]] FileChunks chunks() const {
    return {key, found.facts.stamp, S_ISREG(found.facts.mode) ? found.facts.size : 0};
  }
};

struct TreeEntry {
  const Settled& settled;
  std::span<const Settled> twins;  // The same file in other sources, if their bytes prove equal.
  NewEntry indexed;
  bool has_data = false;  // It is a file's first name.
};

class Tree {
 public:
  using Visit = std::function<Result<void>(const TreeEntry&)>;

  static Result<Tree> settle(Intake& intake, const CancelToken& cancel_token);

  Result<void> walk(const Visit& visit);

  [[nodiscard]] uint32_t entries() const { return entries_; }
  [[nodiscard]] uint32_t files() const { return layouts_.front().files; }
  [[nodiscard]] uint64_t bytes() const { return layouts_.front().bytes; }

  // For twins that prove to differ.
  [[nodiscard]] Error disagreement(const Found& one, const Found& other) const;

 private:
  class Leaves;

  struct DirectoryLayout {
    uint32_t subdirectories = 0;
    uint32_t first_subdirectory = 0;  // These two are 0 for none.
    uint32_t next_sibling = 0;
    bool is_replaced = false;  // By a file.
    uint32_t position = 0;
    uint32_t rank = 0;
    uint32_t first_child = 0;
    uint32_t leaves = 0;
    uint32_t files = 0;  // At any depth.
    uint64_t bytes = 0;
    std::optional<std::pair<int64_t, uint32_t>> newest;  // The latest mtime below.
  };

  // The hard links of one file.
  struct Links {
    uint32_t count = 0;
    uint32_t first_position = 0;
    Id key;
    Facts facts;  // Of the first.
  };

  Tree(Intake& intake, const CancelToken& cancel_token)
      : intake_(&intake),
        cancel_token_(&cancel_token),
        order_(&intake.listing().arena()),
        layouts_(&intake.listing().arena()),
        link_targets_(&intake.listing().arena()),
        links_(&intake.listing().arena()) {}

  Result<void> gather_link_targets();
  Result<Settled> resolve(Found found) const;
  Result<void> choose(std::vector<Settled>& group);
  Result<bool> survives_directory(uint32_t above, const Found& leaf);
  Result<void> count_leaves();
  Result<void> sum_up();
  Links* links_of(const Facts& facts);
  Result<void> visit_directory(uint32_t number, uint32_t position, uint32_t rank,
                               const Visit& visit);
  Result<void> visit_leaf(std::vector<Settled>& group, uint32_t position, uint32_t rank,
                          const Visit& visit);
  [[nodiscard]] NewEntry indexed(const Found& found) const;

  Intake* intake_;
  const CancelToken* cancel_token_;
  std::pmr::vector<uint32_t> order_;                         // Of the directories.
  std::pmr::vector<DirectoryLayout> layouts_;                // Beside the listing's directories.
  std::pmr::multimap<std::string_view, Leaf> link_targets_;  // By path, which is also its name.
  std::pmr::map<std::tuple<uint32_t, uint64_t, uint64_t>, Links> links_;
  uint32_t entries_ = 0;
};

}  // namespace stokefs
