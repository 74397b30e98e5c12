#include "fs/dataset/top_level.h"

#include <algorithm>

#include "meta/protocol/dataset_name.h"

namespace stokefs {

std::vector<std::string> TopLevel::adopt(const wire::CatalogData& catalog) {
  const auto before = std::exchange(names_, {});
  versions_.clear();
  listed_.clear();
  older_kept_until_.clear();
  has_xattrs_ = false;
  for (const wire::VersionInfoData& version : catalog.versions) {
    if (!only_.empty() && std::ranges::count(only_, version.id) == 0) {
      continue;
    }
    has_xattrs_ = has_xattrs_ || version.has_xattrs;
    names_[version.name] = names_[label_of(version)] = version.id;
    if (!listed_.empty() && listed_.back()->name == version.name) {
      int64_t& until = older_kept_until_[version.name];
      until = std::max(until, listed_.back()->kept_until_unix_s);
      listed_.pop_back();
    }
    listed_.push_back(&(versions_[version.id] = version));
  }
  if (std::exchange(revision_, catalog.revision).empty() || names_ != before) {
    std::ignore = clock_gettime(CLOCK_REALTIME, &changed_);
  }
  std::vector<std::string> moved;
  for (const auto& [name, version] : before) {
    if (const auto now = names_.find(name); now == names_.end() || now->second != version) {
      moved.push_back(name);
    }
  }
  return moved;
}

Result<void> TopLevel::check_known() const {
  if (revision_.empty()) {
    return fail(Errc::timed_out, "the metadata service has not answered");
  }
  return {};
}

const wire::VersionInfoData* TopLevel::find(const std::string& name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : find(found->second);
}

const wire::VersionInfoData* TopLevel::find(const Id& version) const {
  const auto found = versions_.find(version);
  return found == versions_.end() ? nullptr : &found->second;
}

int64_t TopLevel::older_kept_until_unix_s(const std::string& name) const {
  const auto found = older_kept_until_.find(name);
  return found == older_kept_until_.end() ? 0 : found->second;
}

uint64_t TopLevel::entry_count() const {
  uint64_t entries = 0;
  for (const auto& [id, version] : versions_) {
    entries += version.entries;
  }
  return entries;
}

}  // namespace stokefs
