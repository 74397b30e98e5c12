#include "core/memory.h"

#include <sys/auxv.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

struct Cgroup {
  uint64_t limit_bytes = UINT64_MAX;
  uint64_t anonymous_bytes = 0;
};

std::optional<uint64_t> number_in(const Path& file, std::string_view label) {
  const auto text = read_small_file(file);
  return text ? parse_number<uint64_t>(labelled_value(*text, label)) : std::nullopt;
}

uint64_t machine_bytes(const Path& root, std::string_view label) {
  return number_in(root / "proc/meminfo", label).value_or(0) * kKiB;
}

// This process's memory cgroups and all above them. In a container only some of them can be seen.
std::vector<Cgroup> cgroups(const Path& root) {
  std::vector<Cgroup> found;
  const auto table = read_small_file(root / "proc/self/cgroup");
  for (const std::string_view line :
       table ? split(*table, '\n') : std::vector<std::string_view>()) {
    const bool is_v2 = line.starts_with("0::");
    if (!is_v2 && line.find(":memory:") == std::string_view::npos) {
      continue;
    }
    Path folder = root / (is_v2 ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    std::vector<std::string_view> steps =
        split(line.substr(line.find(':', line.find(':') + 1) + 1), '/');
    steps.insert(steps.begin(), ".");
    for (const std::string_view step : steps) {
      folder /= step;
      Cgroup group;
      for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
        group.limit_bytes =
            std::min(group.limit_bytes, number_in(folder / file, "").value_or(UINT64_MAX));
      }
      group.anonymous_bytes =
          number_in(folder / "memory.stat", is_v2 ? "anon " : "total_rss ").value_or(0);
      found.push_back(group);
    }
  }
  return found;
}

}  // namespace

uint64_t kernel_page_bytes() {
  return getauxval(AT_PAGESZ);
}

uint64_t memory_limit(const Path& root) {
  uint64_t limit = machine_bytes(root, "MemTotal:");
  for (const Cgroup& group : cgroups(root)) {
    limit = std::min(limit, group.limit_bytes);
  }
  return limit;
}

uint64_t page_cache_room(const Path& root) {
  uint64_t room = machine_bytes(root, "MemAvailable:");
  for (const Cgroup& group : cgroups(root)) {
    room = std::min(room, minus_or_zero(group.limit_bytes, group.anonymous_bytes));
  }
  return room;
}

}  // namespace stokefs
