#include "transfer/stage/listing.h"

#include "transfer/source/path.h"

namespace stokefs {
namespace {

struct LeafHead {
  uint32_t directory = 0;
  uint32_t name_bytes = 0;
  uint32_t extra_bytes = 0;
  uint32_t xattr_bytes = 0;
  uint64_t hole_bytes = 0;
  Facts facts;
};

std::string_view without_final_slash(std::string_view folder) {
  return folder.substr(0, folder.size() - 1);
}

}  // namespace

void Leaf::append_to(std::string& text) const {
  const LeafHead head{directory,
                      static_cast<uint32_t>(name.size()),
                      static_cast<uint32_t>(extra.size()),
                      static_cast<uint32_t>(xattrs.size()),
                      holes.size(),
                      facts};
  text.append(text_of(memory_of(head))).append(name).append(extra).append(xattrs).append(holes);
}

std::optional<Leaf> Leaf::take(std::string_view& text) {
  if (text.size() < sizeof(LeafHead)) {
    return std::nullopt;
  }
  const auto head = load<LeafHead>(bytes_of(text));
  text.remove_prefix(sizeof(head));
  if (head.hole_bytes > text.size() ||
      head.hole_bytes + head.name_bytes + head.extra_bytes + head.xattr_bytes > text.size()) {
    return std::nullopt;
  }
  const auto cut = [&text](size_t bytes) {
    return std::exchange(text, text.substr(bytes)).substr(0, bytes);
  };
  const Leaf leaf{head.directory,        head.facts,
                  cut(head.name_bytes),  cut(head.extra_bytes),
                  cut(head.xattr_bytes), cut(head.hole_bytes)};
  return leaf;
}

Listing::Listing() : leaves_(std::bind_front(&Listing::is_before, this)) {
  directories_.push_back({.is_wanted = true});
  numbers_[""] = 0;
}

bool Listing::is_before(std::string_view left, std::string_view right) const {
  const auto ours = load<LeafHead>(bytes_of(left));
  const auto theirs = load<LeafHead>(bytes_of(right));
  if (ours.directory != theirs.directory) {
    return directories_[ours.directory].path < directories_[theirs.directory].path;
  }
  const int order = left.substr(sizeof(ours), ours.name_bytes)
                        .compare(right.substr(sizeof(theirs), theirs.name_bytes));
  return order != 0 ? order < 0
                    : std::tie(ours.facts.origin, ours.facts.serial, ours.facts.stamp) <
                          std::tie(theirs.facts.origin, theirs.facts.serial, theirs.facts.stamp);
}

std::optional<uint32_t> Listing::find_directory(std::string_view path) const {
  if (directories_[last_found_].path != path) {
    const auto found = numbers_.find(path);
    if (found == numbers_.end()) {
      return std::nullopt;
    }
    last_found_ = found->second;
  }
  return last_found_;
}

uint32_t Listing::make_directory(std::string_view path, const Facts& maker, bool is_listed) {
  if (const auto known = find_directory(path)) {
    Directory& directory = directories_[*known];
    directory.has_one_origin &= std::get<0>(directory.first) == maker.origin &&
                                std::get<1>(directory.first) == maker.family;
    return *known;
  }
  const uint32_t parent = make_directory(folder_of(without_final_slash(path)), maker, false);
  directories_[parent].has_subdirectories = true;
  if (directories_[parent].first_child.empty()) {
    directories_[parent].first_child = arena_.copy(name_of(without_final_slash(path)));
  }
  const auto number = static_cast<uint32_t>(directories_.size());
  directories_.push_back({.path = arena_.copy(path),
                          .parent = parent,
                          .was_listed_first = is_listed,
                          .first = {maker.origin, maker.family, maker.serial}});
  numbers_[directories_.back().path] = number;
  return number;
}

Result<void> Listing::add(const Found& found, bool is_wanted) {
  const Facts& facts = found.facts;
  const bool is_directory = S_ISDIR(facts.mode) && !facts.is(Facts::hard_link);
  const uint32_t number =
      is_directory ? make_directory(found.path.empty() ? "" : found.path + "/", facts, true)
                   : make_directory(folder_of(found.path), facts, false);
  for (uint32_t above = number; is_wanted && !directories_[above].is_wanted;
       above = directories_[above].parent) {
    directories_[above].is_wanted = true;
  }
  Directory& directory = directories_[number];
  if (is_directory) {
    // The first source has its way, and within an archive the last member.
    if (!std::exchange(directory.is_listed, true) || facts.origin <= directory.facts.origin) {
      directory.facts = facts;
      directory.xattrs = arena_.copy(found.xattrs);
    }
    return {};
  }
  if (directory.first_child.empty()) {
    directory.first_child = arena_.copy(name_of(found.path));
  }
  if (facts.is(Facts::hard_link) && !linked_paths_.contains(found.extra)) {
    linked_paths_.insert(arena_.copy(found.extra));
  }
  record_.clear();
  Leaf{number, facts, name_of(found.path), found.extra, found.xattrs, found.holes}.append_to(
      record_);
  return leaves_.add(record_);
}

}  // namespace stokefs
