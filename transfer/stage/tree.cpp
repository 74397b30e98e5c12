#include "transfer/stage/tree.h"

#include <unistd.h>

#include <algorithm>

#include "core/text.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

constexpr size_t kMaxLinksToLinks = 64;

// An archive's numbers mean nothing outside it, and a device's are the same in every source.
std::tuple<uint32_t, uint64_t, uint64_t> identity_of(const Facts& facts) {
  return {facts.is(Facts::unpacked) ? facts.origin : UINT32_MAX, facts.family, facts.serial};
}

bool are_of_one_archive(const Facts& one, const Facts& other) {
  return one.is(Facts::unpacked) && one.origin == other.origin && one.family == other.family;
}

std::string_view path_of(const Listing::Directory& directory) {
  return directory.path.substr(0, directory.path.size() - 1);
}

}  // namespace

// The listing's files and links, one path at a time.
class Tree::Leaves {
 public:
  static Result<Leaves> open(Tree& tree) {
    Leaves leaves(tree, TRY(tree.intake_->listing().leaves()));
    TRY(leaves.advance());
    return leaves;
  }

  // All records of the next path; none at the directory's end.
  Result<void> next_records(uint32_t directory, std::vector<Settled>& group) {
    group.clear();
    TRY(tree_->cancel_token_->check());
    const std::string_view folder = tree_->intake_->listing().directories()[directory].path;
    while (next_ && next_->directory == directory &&
           (group.empty() || name_of(group.front().found.path) == next_->name)) {
      group.push_back({.found = {std::string(folder), next_->facts, std::string(next_->extra),
                                 std::string(next_->xattrs), std::string(next_->holes)}});
      group.back().found.path.append(next_->name);
      TRY(advance());
    }
    return {};
  }

  // The next that is in the tree, and then its twins.
  Result<void> next(uint32_t directory, std::vector<Settled>& group) {
    do {
      TRY(next_records(directory, group));
      TRY(tree_->choose(group));
    } while (!group.empty() && !TRY(tree_->survives_directory(directory, group.front().found)));
    return {};
  }

 private:
  Leaves(Tree& tree, Sorter::Cursor cursor) : tree_(&tree), cursor_(std::move(cursor)) {}

  Result<void> advance() {
    std::string_view record = TRY(cursor_.next());
    next_ = Leaf::take(record);
    return {};
  }

  Tree* tree_;
  Sorter::Cursor cursor_;
  std::optional<Leaf> next_;
};

Result<Tree> Tree::settle(Intake& intake, const CancelToken& cancel_token) {
  Tree tree(intake, cancel_token);
  const auto& directories = intake.listing().directories();
  tree.layouts_.resize(directories.size());
  tree.order_.reserve(directories.size());
  for (const auto& [path, number] : intake.listing().numbers()) {
    if (directories[number].is_wanted) {
      tree.order_.push_back(number);
    }
  }
  TRY(tree.gather_link_targets());
  TRY(tree.count_leaves());
  TRY(tree.sum_up());
  return tree;
}

Result<void> Tree::gather_link_targets() {
  const auto& wanted = intake_->listing().linked_paths();
  if (wanted.empty()) {
    return {};
  }
  PagedArena& arena = intake_->listing().arena();
  Leaves leaves = TRY(Leaves::open(*this));
  std::vector<Settled> group;
  for (const uint32_t number : order_) {
    for (TRY(leaves.next_records(number, group)); !group.empty();
         TRY(leaves.next_records(number, group))) {
      for (const auto& [found, key] : group) {
        const auto path = wanted.find(found.path);
        if (found.facts.is(Facts::unpacked) && path != wanted.end()) {
          link_targets_.emplace(*path, Leaf{number, found.facts, *path, arena.copy(found.extra),
                                            arena.copy(found.xattrs), arena.copy(found.holes)});
          links_[identity_of(found.facts)];
        }
      }
    }
  }
  return {};
}

// A hard link stands for what its target was when the link came in the archive.
Result<Settled> Tree::resolve(Found found) const {
  const Leaf own{.facts = found.facts, .name = found.path, .extra = found.extra};
  const Leaf* target = &own;
  for (size_t steps = 0; target->facts.is(Facts::hard_link); ++steps) {
    const Leaf* link = std::exchange(target, nullptr);
    for (auto [named, end] = link_targets_.equal_range(link->extra); named != end; ++named) {
      const Leaf& each = named->second;
      if (are_of_one_archive(each.facts, link->facts) && each.facts.serial < link->facts.serial) {
        target = &each;
      }
    }
    if (target == nullptr || steps == kMaxLinksToLinks) {
      return fail(Errc::invalid,
                  "{} is a hard link to {}, and no file of that name is staged from earlier in the "
                  "archive.\nIf that one is left out, take it too, or leave the link out.",
                  intake_->shown(found.facts.origin, found.path), quote(link->extra));
    }
  }
  const Id key = FileChunks::key_of(target->name);
  if (target != &own) {
    found.facts = target->facts;
    found.extra = target->extra;
    found.xattrs = target->xattrs;
    found.holes = target->holes;
  }
  return Settled{std::move(found), key};
}

Error Tree::disagreement(const Found& one, const Found& other) const {
  const auto shown = [this](const Found& found) {
    std::string_view path = found.path;
    path.remove_suffix(found.facts.is(Facts::renamed) ? kFileSuffix.size() : 0);
    return intake_->shown(found.facts.origin, path);
  };
  return fail(Errc::conflict,
              "{} and {} would have the same path in the dataset, and differ.\n"
              "Leave the path out with --exclude, or stage the sources as two datasets.",
              shown(one), shown(other));
}

// Within an archive the last member of a name stands. Sources must agree.
Result<void> Tree::choose(std::vector<Settled>& group) {
  for (size_t i = 0; i < group.size();) {
    const Facts& facts = group[i].found.facts;
    if (std::any_of(
            group.begin() + static_cast<ptrdiff_t>(i) + 1, group.end(),
            [&](const Settled& later) { return are_of_one_archive(facts, later.found.facts); })) {
      group[i++].found.path.clear();
      continue;
    }
    group[i] = TRY(resolve(std::move(group[i].found)));
    ++i;
  }
  std::erase_if(group, [](const Settled& each) { return each.found.path.empty(); });
  for (const Settled& twin : group) {
    const Found& first = group.front().found;
    const Found& other = twin.found;
    if (S_ISLNK(first.facts.mode) != S_ISLNK(other.facts.mode) ||
        (S_ISLNK(first.facts.mode) ? first.extra != other.extra
                                   : first.facts.size != other.facts.size)) {
      return disagreement(first, other);
    }
  }
  return {};
}

// As with tar, a folder takes the place of an earlier file, and a file that of an empty folder.
Result<bool> Tree::survives_directory(uint32_t above, const Found& leaf) {
  const Listing& listing = intake_->listing();
  const auto number = listing.directories()[above].has_subdirectories
                          ? listing.find_directory(leaf.path + "/")
                          : std::nullopt;
  if (!number || !listing.directories()[*number].is_wanted) {
    return true;
  }
  const Listing::Directory& directory = listing.directories()[*number];
  const auto [origin, family, serial] = directory.first;
  const Facts& facts = leaf.facts;
  if (facts.is(Facts::object) && facts.size == 0 &&
      (facts.origin == origin || !directory.has_one_origin)) {
    return false;  // Some tools mark a folder so.
  }
  if (facts.is(Facts::unpacked) && directory.has_one_origin && facts.origin == origin &&
      facts.family == family) {
    if (directory.was_listed_first && facts.serial < serial) {
      return false;
    }
    if (directory.first_child.empty()) {
      layouts_[*number].is_replaced = facts.serial > directory.facts.serial;
      return layouts_[*number].is_replaced;
    }
  }
  const std::string inside = intake_->shown(origin, joined(leaf.path, directory.first_child));
  if (S_ISLNK(facts.mode) && !directory.first_child.empty()) {
    return fail(Errc::conflict, "{} would go through the link {}, to {}, and could leave the tree",
                inside, intake_->shown(facts.origin, leaf.path), quote(leaf.extra));
  }
  return fail(Errc::conflict, "{} is not a folder, and {} needs one of the same path",
              intake_->shown(facts.origin, leaf.path), inside);
}

Tree::Links* Tree::links_of(const Facts& facts) {
  if (facts.is(Facts::linked)) {
    return &links_[identity_of(facts)];
  }
  const auto found = facts.is(Facts::unpacked) ? links_.find(identity_of(facts)) : links_.end();
  return found == links_.end() ? nullptr : &found->second;
}

Result<void> Tree::count_leaves() {
  Leaves leaves = TRY(Leaves::open(*this));
  std::vector<Settled> group;
  for (const uint32_t number : order_) {
    DirectoryLayout& layout = layouts_[number];
    for (TRY(leaves.next(number, group)); !group.empty(); TRY(leaves.next(number, group))) {
      const Found& found = group.front().found;
      const Facts& facts = found.facts;
      if (++layout.leaves == kMaxEntries) {
        return fail(Errc::invalid, "a dataset can have at most {} entries", kMaxEntries);
      }
      layout.files += S_ISREG(facts.mode) ? 1 : 0;
      layout.bytes += S_ISREG(facts.mode) ? facts.size : 0;
      layout.newest =
          std::max(layout.newest, std::optional(std::pair(facts.mtime_s, facts.mtime_ns)));
      Links* links = links_of(facts);
      if (links != nullptr && links->count++ == 0) {
        links->key = group.front().key;
        links->facts = facts;
      } else if (links != nullptr &&
                 (links->facts.size != facts.size ||
                  (links->facts.origin == facts.origin && links->facts.stamp != facts.stamp))) {
        return changed_error(intake_->shown(facts.origin, found.path));
      }
    }
  }
  return {};
}

Result<void> Tree::sum_up() {
  const auto& directories = intake_->listing().directories();
  std::erase_if(order_, [this](uint32_t number) { return layouts_[number].is_replaced; });
  for (size_t i = order_.size() - 1; i > 0; --i) {
    DirectoryLayout& layout = layouts_[order_[i]];
    DirectoryLayout& above = layouts_[directories[order_[i]].parent];
    layout.next_sibling = std::exchange(above.first_subdirectory, order_[i]);
    ++above.subdirectories;
    above.files += layout.files;
    above.bytes += layout.bytes;
    above.newest = std::max(above.newest, layout.newest);
  }
  uint64_t entries = 1;
  for (const uint32_t number : order_) {
    DirectoryLayout& layout = layouts_[number];
    layout.first_child = static_cast<uint32_t>(entries);
    entries += uint64_t{layout.leaves} + layout.subdirectories;
  }
  if (entries > kMaxEntries) {
    return fail(Errc::invalid, "a dataset can have at most {} entries", kMaxEntries);
  }
  entries_ = static_cast<uint32_t>(entries);
  return {};
}

NewEntry Tree::indexed(const Found& found) const {
  Facts facts = found.facts;
  intake_->options().overrides.apply(facts);
  return {.name = name_of(found.path),
          .link_target = S_ISLNK(facts.mode) ? std::string_view(found.extra) : "",
          .mode = facts.mode,
          .uid = facts.uid,
          .gid = facts.gid,
          .mtime = {.tv_sec = facts.mtime_s, .tv_nsec = facts.mtime_ns},
          .size = facts.size,
          .xattrs = found.xattrs};
}

Result<void> Tree::visit_directory(uint32_t number, uint32_t position, uint32_t rank,
                                   const Visit& visit) {
  const Listing::Directory& directory = intake_->listing().directories()[number];
  DirectoryLayout& layout = layouts_[number];
  layout.position = position;
  layout.rank = rank;
  Settled settled{.found = {std::string(path_of(directory)), directory.facts, "",
                            std::string(directory.xattrs)}};
  if (!directory.is_listed) {
    // Not the present time, so that the same source always gives the same tree.
    const auto [mtime_s, mtime_ns] = layout.newest.value_or(std::pair<int64_t, uint32_t>());
    settled.found.facts = {.mtime_s = mtime_s,
                           .mtime_ns = mtime_ns,
                           .mode = S_IFDIR | 0755,
                           .uid = geteuid(),
                           .gid = getegid()};
  }
  NewEntry entry = indexed(settled.found);
  entry.size = layout.bytes;
  entry.links = 2 + layout.subdirectories;
  entry.inode = layouts_[directory.parent].position;
  entry.rank = rank;
  entry.files = layout.files;
  entry.first_child = layout.first_child;
  entry.child_count = layout.leaves + layout.subdirectories;
  return visit({.settled = settled, .indexed = entry});
}

Result<void> Tree::visit_leaf(std::vector<Settled>& group, uint32_t position, uint32_t rank,
                              const Visit& visit) {
  Settled& settled = group.front();
  NewEntry entry = indexed(settled.found);
  entry.inode = position;
  entry.rank = rank;
  entry.files = S_ISREG(entry.mode) ? 1 : 0;
  if (Links* links = links_of(settled.found.facts)) {
    links->first_position = links->first_position == 0 ? position : links->first_position;
    entry.links = links->count;
    entry.inode = links->first_position;
    settled.key = links->key;
    settled.found.facts.stamp = links->facts.stamp;
  }
  return visit({.settled = settled,
                .twins = std::span(group).subspan(1),
                .indexed = entry,
                .has_data = S_ISREG(entry.mode) && entry.inode == position});
}

Result<void> Tree::walk(const Visit& visit) {
  const auto& directories = intake_->listing().directories();
  Leaves leaves = TRY(Leaves::open(*this));
  std::vector<Settled> group;
  uint32_t position = 0;
  TRY(visit_directory(0, position++, 0, visit));
  for (const uint32_t number : order_) {
    uint32_t rank = layouts_[number].rank;
    uint32_t below = layouts_[number].first_subdirectory;
    TRY(leaves.next(number, group));
    while (!group.empty() || below != 0) {
      if (group.empty() || (below != 0 && directories[below].path < group.front().found.path)) {
        TRY(visit_directory(below, position++, rank, visit));
        rank += layouts_[below].files;
        below = layouts_[below].next_sibling;
      } else {
        TRY(visit_leaf(group, position++, rank, visit));
        rank += S_ISREG(group.front().found.facts.mode) ? 1 : 0;
        TRY(leaves.next(number, group));
      }
    }
  }
  return {};
}

}  // namespace stokefs
