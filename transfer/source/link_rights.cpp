#include "transfer/source/link_rights.h"

#include <sys/stat.h>

#include <set>

#include "core/acl.h"
#include "core/text.h"
#include "transfer/source/file_xattrs.h"

namespace stokefs {
namespace {

// What decides who may enter. Empty if everybody may.
Result<std::string> entry_rights_of(const Path& folder) {
  constexpr mode_t kEnter = S_IXUSR | S_IXGRP | S_IXOTH;
  struct stat status{};
  TRY(checked(stat(folder.c_str(), &status), "cannot read", folder.native()));
  const auto acl = access_acl_of(TRY(read_xattrs(folder)), status.st_mode);
  if (!acl && (status.st_mode & kEnter) == kEnter) {
    return std::string();
  }
  return fmt::format("{} {} {} {}", status.st_uid, status.st_gid, status.st_mode & kEnter,
                     acl ? acl->value() : "");
}

}  // namespace

Result<void> check_link_opens_nothing(const Path& root, const Path& link, const Path& file) {
  std::set<std::string> guards{""};
  guards.insert(TRY(entry_rights_of(root)));
  for (Path folder = link.parent_path(); !folder.empty(); folder = folder.parent_path()) {
    guards.insert(TRY(entry_rights_of(root / folder)));
  }
  for (Path folder = file.parent_path(); !folder.empty(); folder = folder.parent_path()) {
    if (!guards.contains(TRY(entry_rights_of(root / folder)))) {
      return fail(
          Errc::invalid,
          "the link {} leads into {}, which not everybody may enter.\n"
          "Choose its target too. With --follow-links, whoever reaches the link can read the file.",
          quote((root / link).native()), quote((root / folder).native()));
    }
  }
  return {};
}

}  // namespace stokefs
