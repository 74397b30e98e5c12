#include "transfer/source/selection.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/hash.h"
#include "core/text.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

Glob::Match best_match(std::span<const Glob> globs, std::string_view path, bool is_directory) {
  Glob::Match best = Glob::Match::no;
  if (!globs.empty()) {
    const std::vector<std::string_view> pieces = split(path, '/');
    const std::vector<std::string> names(pieces.begin(), pieces.end());
    for (const Glob& glob : globs) {
      best = std::max(best, glob.match(names, is_directory));
    }
  }
  return best;
}

}  // namespace

Selection::Choice Selection::choose_by_excludes(std::string_view path, bool is_directory) const {
  if (leaves_out_records && path.find(kRecordFolderName) != std::string_view::npos &&
      std::ranges::count(split(path, '/'), kRecordFolderName) > 0) {
    return Choice::left;
  }
  return best_match(excludes, path, is_directory) == Glob::Match::yes ? Choice::left
                                                                      : Choice::taken;
}

Selection::Choice Selection::choose(std::string_view path, bool is_directory) const {
  Choice choice = choose_by_excludes(path, is_directory);
  if (!includes.empty()) {
    const Glob::Match match = best_match(includes, path, is_directory);
    if (match != Glob::Match::yes) {
      choice = std::min(choice, match == Glob::Match::no ? Choice::left : Choice::passed);
    }
  }
  if (list && choice != Choice::left && !list->covers(path)) {
    choice = is_directory && list->has_below(path) ? Choice::passed : Choice::left;
  }
  return choice;
}

Selection::Choice Selection::choose_archive(std::string_view path) const {
  const std::string_view folder = archive_stem(path);
  if (choose_by_excludes(path, false) == Choice::left ||
      choose_by_excludes(folder, true) == Choice::left) {
    return Choice::left;
  }
  return choose(path, false) == Choice::taken ? Choice::taken
                                              : std::min(choose(folder, true), Choice::passed);
}

bool Selection::may_need(std::string_view path, mode_t type) const {
  return is_all() || (!S_ISDIR(type) && choose(path, false) != Choice::left) ||
         (!S_ISREG(type) && choose(path, true) != Choice::left) ||
         (!archive_stem(path).empty() && choose_archive(path) != Choice::left);
}

Id Selection::digest() const {
  Hasher hasher;
  for (const auto* globs : {&includes, &excludes}) {
    hasher.add(globs->size());
    for (const Glob& glob : *globs) {
      hasher.add(glob.pattern());
    }
  }
  return hasher.add(list ? list->digest() : Id()).result();
}

}  // namespace stokefs
