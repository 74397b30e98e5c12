#include "fs/overlay/merged_listings.h"

namespace stokefs::overlay {
namespace {

constexpr uint64_t kFirstUpperOffset = 1ULL << 61U;
constexpr size_t kUpperEntriesAtOnce = 128;

bool is_dot(std::string_view name) {
  return name == "." || name == "..";
}

}  // namespace

void MergedListings::list(uint64_t handle, uint64_t node, uint64_t offset,
                          const DatasetTree::ListSink& sink, const Callback<void>& done) {
  const Request request{handle, node, sink, done};
  if (!is_upper(node) && offset < kFirstUpperOffset) {
    list_lower(request, offset);
    return;
  }
  copier_.find(node, then(done, [=, this](uint64_t folder) {
                 list_upper(request, folder, minus_or_zero(offset, kFirstUpperOffset));
               }));
}

void MergedListings::list_lower(const Request& request, uint64_t offset) {
  struct Progress {
    uint64_t reached = 0;
    bool has_given = false;
  };
  const auto progress = std::make_shared<Progress>(Progress{offset});
  const auto filter = [this, request, progress](DatasetTree::Listed listed) {
    const uint8_t marks = is_dot(listed.name) ? 0 : marks_.of(listed.found.attributes.st_ino);
    progress->reached = listed.next_offset;
    listed.is_complete &= marks == 0;
    if ((marks & kRemoved) != 0) {
      return true;
    }
    progress->has_given = true;
    return request.sink(listed);
  };
  lower_.tree().list(request.node, offset, filter, then(request.done, [=, this] {
                       if (progress->has_given) {
                         request.done({});
                       } else if (progress->reached > offset) {
                         list_lower(request, progress->reached);
                       } else {
                         list(request.handle, request.node, kFirstUpperOffset, request.sink,
                              request.done);
                       }
                     }));
}

void MergedListings::list_upper(const Request& request, uint64_t folder, uint64_t after) {
  if (folder == 0) {
    request.done({});
    return;
  }
  const auto entries = std::make_shared<std::vector<scratch::EntryData>>();
  const auto gather = [entries](const scratch::EntryData& entry) {
    entries->push_back(entry);
    return entries->size() < kUpperEntriesAtOnce;
  };
  const auto find_lower = [this, entries, slot = Inode::from(request.node).slot](
                              IndexView& view, const Node& directory) -> Result<std::vector<bool>> {
    std::vector<bool> are_lower;
    for (const scratch::EntryData& entry : *entries) {
      const auto child = TRY(view.child(directory, entry.name));
      are_lower.push_back(
          is_dot(entry.name) ||
          (child &&
           (marks_.of(Inode{.slot = slot, .position = child->position}.number()) & kRemoved) == 0));
    }
    return are_lower;
  };
  const auto give = then(request.done, [=, this](const std::vector<bool>& are_lower) {
    give_upper(request, folder, *entries, are_lower);
  });
  upper_.list(request.handle, folder, after, gather, then(request.done, [=, this] {
                if (is_upper(request.node)) {
                  give(Result(std::vector<bool>(entries->size())));
                } else {
                  lower_.versions().query<std::vector<bool>>(request.node, find_lower, give);
                }
              }));
}

void MergedListings::give_upper(const Request& request, uint64_t folder,
                                const std::vector<scratch::EntryData>& entries,
                                const std::vector<bool>& are_lower) {
  if (!entries.empty() && std::ranges::count(are_lower, false) == 0) {
    list_upper(request, folder, entries.back().offset);
    return;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    DatasetTree::Listed listed{.name = entries[i].name,
                               .is_complete = false,
                               .next_offset = kFirstUpperOffset + entries[i].offset};
    listed.found.attributes.st_ino = copier_.node_for(entries[i].inode);
    listed.found.attributes.st_mode = entries[i].type;
    if (!are_lower[i] && !request.sink(listed)) {
      break;
    }
  }
  request.done({});
}

}  // namespace stokefs::overlay
