#include "fs/dataset/plan_admission.h"

#include <sys/stat.h>

#include <algorithm>

#include "client/follow.h"
#include "core/acl.h"

namespace stokefs {
namespace {

// `right` is one of the bits for others.
bool has_right(const Caller& caller, const Node& node, unsigned right) {
  unsigned mode = node.entry().mode();
  if (caller.uid == 0) {
    return true;
  }
  if (caller.uid == node.owner().uid()) {
    return (mode & (right << 6U)) != 0;
  }
  if (const auto acl = access_acl_of(node.xattrs(), mode)) {
    if (!caller.has_unknown_groups) {
      return acl->permits(right, caller.uid, caller.groups, node.owner().gid());
    }
    mode = acl->safe_mode(mode);
  }
  const bool has_as_member = (mode & (right << 3U)) != 0;
  if (std::ranges::count(caller.groups, node.owner().gid()) > 0) {
    return has_as_member;
  }
  return (mode & right) != 0 && (has_as_member || !caller.has_unknown_groups);
}

}  // namespace

Result<std::optional<Node>> find_readable(IndexView& view, const Node& directory,
                                          std::string_view path, const Caller& caller) {
  const auto found = follow_path(view, directory, path, [&caller](const Node& searched) {
    return has_right(caller, searched, S_IXOTH);
  });
  if (!found && found.error().code != Errc::not_found && found.error().code != Errc::denied) {
    return found.error();
  }
  if (!found || !is_file(found->entry()) || !has_right(caller, *found, S_IROTH)) {
    return std::optional<Node>();
  }
  return std::optional(TRY(view.first_link(*found)));
}

}  // namespace stokefs
