#include "client/follow.h"

#include "core/text.h"

namespace stokefs {
namespace {

constexpr unsigned kMaxLinks = 40;

Result<Node> follow(IndexView& view, Node node, std::string_view path, const MaySearch& may_search,
                    unsigned& links) {
  for (const std::string_view name : split(path, '/')) {
    if (!is_directory(node.entry()) || (may_search && !may_search(node))) {
      return Error(Errc::not_found);
    }
    if (name == ".." && node.position == 0) {
      return Error(Errc::denied);
    }
    if (name == "." || name == "..") {
      node = name == "." ? node : TRY(view.at(node.entry().inode()));
      continue;
    }
    const auto child = TRY(view.child(node, name));
    if (!child || (is_link(child->entry()) && ++links > kMaxLinks)) {
      return Error(Errc::not_found);
    }
    if (is_link(child->entry()) && child->link_target().starts_with('/')) {
      return Error(Errc::denied);
    }
    node = is_link(child->entry())
               ? TRY(follow(view, node, child->link_target(), may_search, links))
               : *child;
  }
  return node;
}

}  // namespace

Result<Node> follow_path(IndexView& view, Node from, std::string_view path,
                         const MaySearch& may_search) {
  unsigned links = 0;
  auto node = follow(view, std::move(from), path, may_search, links);
  if (!node && node.error().code == Errc::not_found) {
    return fail(Errc::not_found, "it has no {}", quote(path));
  }
  if (!node && node.error().code == Errc::denied) {
    return fail(Errc::denied, "{} leads out of it", quote(path));
  }
  return node;
}

}  // namespace stokefs
