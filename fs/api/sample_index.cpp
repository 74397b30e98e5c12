#include "fs/api/sample_index.h"

#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxRuns = size_t{1} << 18U;
constexpr unsigned kMaxLinks = 40;

Result<Node> follow(IndexView& view, Node node, std::string_view path, unsigned& links) {
  for (const std::string_view name : split(path, '/')) {
    if (!is_directory(node.entry())) {
      return Error{.code = Errc::not_found};
    }
    if (name == ".." && node.position == 0) {
      return Error{.code = Errc::denied};
    }
    if (name == "." || name == "..") {
      node = name == "." ? node : TRY(view.at(node.entry().inode()));
      continue;
    }
    const auto child = TRY(view.child(node, name));
    if (!child || (is_link(child->entry()) && ++links > kMaxLinks)) {
      return Error{.code = Errc::not_found};
    }
    if (is_link(child->entry()) && child->link_target().starts_with('/')) {
      return Error{.code = Errc::denied};
    }
    node = is_link(child->entry()) ? TRY(follow(view, node, child->link_target(), links)) : *child;
  }
  return node;
}

}  // namespace

Result<Node> SampleIndex::at(IndexView& view, uint32_t number) {
  if (auto after = runs_.upper_bound(number); after != runs_.begin()) {
    if (const auto& [first, run] = *std::prev(after); number - first < run.count) {
      return view.at(run.position + (number - first));
    }
  }
  Node file = TRY(view.file_at(number));
  const Segment& segment = file.home->segment;
  const auto continues = [&](uint32_t position) {
    const wire::Entry& entry = segment.at(position);
    return is_file(entry) && entry.rank() - position == number - file.position;
  };
  uint32_t begin = file.position;
  uint32_t end = begin + 1;
  while (begin > segment.first() && continues(begin - 1)) {
    --begin;
  }
  while (end < segment.end() && continues(end)) {
    ++end;
  }
  if (runs_.size() < kMaxRuns) {
    runs_[number - (file.position - begin)] = {begin, end - begin};
  }
  return file;
}

Result<Node> follow_path(IndexView& view, Node from, std::string_view path) {
  unsigned links = 0;
  auto node = follow(view, std::move(from), path, links);
  if (!node && node.error().code == Errc::not_found) {
    return fail(Errc::not_found, "it has no {}", quote(path));
  }
  if (!node && node.error().code == Errc::denied) {
    return fail(Errc::denied, "{} leads out of it", quote(path));
  }
  return node;
}

}  // namespace stokefs
