#include "transfer/stage/tree_checks.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "meta/protocol/dataset_name.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

Result<void> check_list(const FileList& list, const std::vector<bool>& is_found, Intake& intake) {
  std::vector<std::string_view> missing;
  for (size_t number = 0; number < list.size(); ++number) {
    const std::string_view path = list.at(number);
    const std::string_view folder = intake.options().unpack_nested ? archive_stem(path) : "";
    const auto is_chosen = [&](bool is_directory) {
      return intake.selection().choose(path, is_directory) == Selection::Choice::taken;
    };
    if (!is_found[number] && is_chosen(false) && is_chosen(true) &&
        (folder.empty() || !intake.listing().find_directory(std::string(folder) + "/"))) {
      missing.push_back(path);
    }
  }
  if (missing.empty()) {
    return {};
  }
  return fail(Errc::not_found, "the list names {}{}, which no source has.\n{}",
              quote(missing.front()),
              missing.size() > 1 ? fmt::format(" and {} more", missing.size() - 1) : "",
              missing.front().ends_with(' ') ? "Spaces at the end of a line are part of its path."
                                             : "Write its paths from the source's top.");
}

// Links would lead nowhere if the selection has left their targets out.
Result<void> check_link_targets(Tree& tree, const Intake& intake) {
  std::map<std::string, Found> links;  // By their targets.
  TRY(tree.walk([&](const TreeEntry& entry) {
    const Found& found = entry.settled.found;
    if (S_ISLNK(found.facts.mode) && !found.facts.is(Facts::dangling)) {
      const auto target = path_of_target(found.path, found.extra);
      if (target && !target->empty() &&
          intake.selection().choose(*target, false) != Selection::Choice::taken) {
        links.try_emplace(*target, found);
      }
    }
    return Result<void>();
  }));
  if (!links.empty()) {
    TRY(tree.walk([&](const TreeEntry& entry) {
      links.erase(entry.settled.found.path);
      return Result<void>();
    }));
  }
  if (links.empty()) {
    return {};
  }
  const auto& [target, link] = *links.begin();
  return unchosen_target_error(intake.shown(link.facts.origin, link.path), target);
}

// An exclusion with no slash is often just a precaution.
void warn_of_idle_patterns(const Selection& selection, StageContext& context) {
  for (const auto* globs : {&selection.includes, &selection.excludes}) {
    for (const Glob& glob : *globs) {
      const std::string& pattern = glob.pattern();
      const bool has_braces = pattern.find('{') != std::string::npos;
      if (!glob.has_matched() &&
          (globs == &selection.includes || has_braces || pattern.find('/') < pattern.size() - 1)) {
        context.warn(fmt::format("the pattern {} matches nothing; {}", quote(pattern),
                                 has_braces ? "braces are not expanded"
                                            : "patterns speak of paths from the dataset's top"));
      }
    }
  }
}

}  // namespace

Result<void> check_tree(Tree& tree, Intake& intake, const wire::VersionInfoData* before,
                        StageContext& context) {
  const std::optional<FileList>& list = intake.selection().list;
  std::vector<bool> is_found(list ? list->size() : 0);
  uint64_t bare = 0;
  uint64_t leaving = 0;
  bool could_follow = false;
  bool has_links = false;
  TRY(tree.walk([&](const TreeEntry& entry) {
    const Found& found = entry.settled.found;
    if (const auto number = list ? list->find(found.path) : std::nullopt) {
      is_found[*number] = true;
      if (S_ISDIR(found.facts.mode) && list->spells_out_folders() && !list->has_below(found.path) &&
          ++bare == 1) {
        context.warn(
            fmt::format("the list names what is in some of its folders, so others, such as {}, are "
                        "staged empty",
                        quote(found.path)));
      }
    }
    has_links = has_links || S_ISLNK(found.facts.mode);
    if (S_ISLNK(found.facts.mode) &&
        leaves_tree(found.extra, std::ranges::count(found.path, '/'))) {
      could_follow = could_follow || !found.facts.is(Facts::unpacked);
      if (++leaving <= kWarningsOfOneKind) {
        context.warn(fmt::format("the link {} points outside the dataset, to {}",
                                 intake.shown(found.facts.origin, found.path), quote(found.extra)));
      }
    }
    return Result<void>();
  }));
  intake.summarise();
  if (leaving > 0) {
    context.warn(
        fmt::format("{} will lead out of the dataset, and may not resolve on a mount{}",
                    count_of(leaving, "link"),
                    could_follow ? "; add --follow-links to stage what links point to" : ""));
  }
  if (list) {
    TRY(check_list(*list, is_found, intake));
  }
  if (has_links && !intake.selection().is_all()) {
    TRY(check_link_targets(tree, intake));
  }
  if (intake.options().parts == 1) {
    warn_of_idle_patterns(intake.selection(), context);
  }
  if (tree.entries() == 1 && intake.selection().is_all()) {
    context.warn("the sources are empty");
  } else if (tree.entries() == 1) {
    return fail(
        Errc::not_found,
        "nothing in the sources is chosen.\n"
        "A pattern with a slash starts at the dataset's top, and --exclude beats --include.");
  }
  if (before != nullptr && !intake.options().replace &&
      uint64_t{tree.files()} * 2 < before->files) {
    return fail(Errc::conflict,
                "it would lose over half of its files: {} has {}, and the sources give {}.\n"
                "See that they are all there, or add --replace.",
                label_of(*before), before->files, tree.files());
  }
  return {};
}

}  // namespace stokefs
