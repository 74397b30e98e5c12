// All that a stage has found in its sources, in any order and with any repeats. Directories are
// kept in an arena, and the rest in a sorter. For one thread at a time.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "transfer/source/source.h"
#include "transfer/stage/paged_arena.h"
#include "transfer/stage/sorter.h"

namespace stokefs {

// A file or a link, as a record. It views the text that it was made of.
struct Leaf {
  uint32_t directory = 0;
  Facts facts;
  std::string_view name;
  std::string_view extra;
  std::string_view xattrs;
  std::string_view holes;

  void append_to(std::string& text) const;

  // Takes one from the front of the text, unless that is malformed.
  static std::optional<Leaf> take(std::string_view& text);
};

class Listing {
 public:
  struct Directory {
    std::string_view path;  // With a final slash; empty for the root.
    uint32_t parent = 0;
    bool is_listed = false;  // Else it is only implied, and has no facts.
    bool is_wanted = false;
    bool was_listed_first = false;
    bool has_one_origin = true;
    bool has_subdirectories = false;
    Facts facts;
    std::string_view xattrs;
    std::tuple<uint32_t, uint64_t, uint64_t> first;  // The origin, family and serial that made it.
    std::string_view first_child;                    // Its name, if there is one.
  };

  Listing();
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;

  // Missing directories above it are implied.
  Result<void> add(const Found& found, bool is_wanted);

  // The root first, and each after its parent.
  [[nodiscard]] const std::pmr::deque<Directory>& directories() const { return directories_; }
  [[nodiscard]] const std::pmr::map<std::string_view, uint32_t>& numbers() const {
    return numbers_;
  }
  [[nodiscard]] std::optional<uint32_t> find_directory(std::string_view path) const;

  // By directory's path, then name, origin and serial.
  Result<Sorter::Cursor> leaves() { return leaves_.read(); }

  // The paths that archives' hard links name.
  [[nodiscard]] const std::pmr::set<std::string_view>& linked_paths() const {
    return linked_paths_;
  }

  // For whatever else grows with the directories, the links or the blobs.
  [[nodiscard]] PagedArena& arena() { return arena_; }

 private:
  uint32_t make_directory(std::string_view path, const Facts& maker, bool is_listed);
  [[nodiscard]] bool is_before(std::string_view left, std::string_view right) const;

  PagedArena arena_;
  std::pmr::deque<Directory> directories_{&arena_};

  // Ordered, so that neighbouring paths touch the same few pages.
  std::pmr::map<std::string_view, uint32_t> numbers_{&arena_};
  std::pmr::set<std::string_view> linked_paths_{&arena_};
  mutable uint32_t last_found_ = 0;
  std::string record_;
  Sorter leaves_;
};

}  // namespace stokefs
