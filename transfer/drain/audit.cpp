#include "transfer/drain/audit.h"

#include <algorithm>

#include "transfer/drain/mirrors.h"
#include "transfer/drain/target_files.h"

namespace stokefs::drain {
namespace {

// Beyond this, listing S3 takes fewer requests than asking for each, whatever else it holds.
constexpr size_t kMostObjectsToAskFor = 256;

bool should_be_there(const Entry& mirror, const Target& target) {
  return mirror.presence == Presence::present &&
         (is_object(mirror.mode) || (S_ISDIR(mirror.mode) && target.is_directory()));
}

void judge(const Entry& mirror, const Found* found, Audit& audit) {
  if (found == nullptr) {
    audit.missing.push_back(mirror.path);
  } else if (!is_as_drained(mirror, *found)) {
    audit.changed.push_back(mirror.path);
  }
}

}  // namespace

Result<Audit> audit_files(const Context& context) {
  Entries mirrors;
  TRY(for_each_mirror(context.client, "", scratch::Reach::all, [&](Entry& mirror) {
    if (should_be_there(mirror, context.target)) {
      mirrors[mirror.path] = mirror;
    }
    return Result<void>();
  }));
  Audit audit;
  if (!context.target.is_directory() && mirrors.size() > kMostObjectsToAskFor) {
    const TargetFiles files = TRY(list_target(context, "", mirrors));
    for (const auto& [path, mirror] : mirrors) {
      const auto found = files.found.find(path);
      judge(mirror, found == files.found.end() ? nullptr : &found->second, audit);
    }
    return audit;
  }
  std::vector<const Entry*> all;
  all.reserve(mirrors.size());
  for (const auto& [path, mirror] : mirrors) {
    all.push_back(&mirror);
  }
  CancelToken failure;
  std::mutex mutex;
  TRY(in_parallel(all.size(), failure, [&](size_t i) -> Result<void> {
    const auto found = TRY(context.target.look(all[i]->path, all[i]->mode));
    const std::scoped_lock lock(mutex);
    judge(*all[i], found ? &*found : nullptr, audit);
    return context.client.cancel_token().check();
  }));
  std::ranges::sort(audit.missing);
  std::ranges::sort(audit.changed);
  return audit;
}

Result<std::vector<std::string>> find_missing(const Context& context,
                                              const scratch::VolumeData& volume) {
  // Before its first round the mirrors may be of format 4, which has no list of folders.
  if (!context.target.is_directory() || volume.round == 0) {
    return TRY(audit_files(context)).missing;
  }
  std::vector<std::string> missing;
  const auto check = [&](const Entry& folder) -> Result<void> {
    if (!should_be_there(folder, context.target)) {
      return {};
    }
    const auto get_children = [&]() -> Result<std::vector<Entry>> {
      std::vector<Entry> children;
      TRY(for_each_mirror(context.client, folder.path, scratch::Reach::children, [&](Entry& child) {
        if (should_be_there(child, context.target)) {
          children.push_back(std::move(child));
        }
        return Result<void>();
      }));
      return children;
    };
    std::vector<std::string> gone = TRY(context.target.find_missing(folder, get_children));
    std::ranges::move(gone, std::back_inserter(missing));
    return {};
  };
  TRY(for_each_mirror(context.client, "", scratch::Reach::folders, check));
  std::ranges::sort(missing);
  missing.erase(std::ranges::unique(missing).begin(), missing.end());
  return missing;
}

}  // namespace stokefs::drain
