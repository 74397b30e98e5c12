#include "core/acl.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/xattrs.h"

namespace stokefs {
namespace {

constexpr uint32_t kAclVersion = 2;
constexpr unsigned kAllRights = 7;

}  // namespace

Acl::Acl(std::vector<Entry> entries) : entries_(std::move(entries)) {
  if (!has(Tag::mask) && (has(Tag::user) || has(Tag::group))) {
    Entry mask{.tag = Tag::mask};
    for (const Entry& entry : entries_) {
      if (entry.tag != Tag::owner && entry.tag != Tag::other) {
        mask.rights |= entry.rights;
      }
    }
    entries_.push_back(mask);
  }
  std::ranges::stable_sort(entries_, {},
                           [](const Entry& each) { return std::pair(each.tag, each.id); });
}

std::optional<Acl> Acl::parse(std::string_view value) {
  const Bytes bytes = bytes_of(value);
  if (bytes.size() % sizeof(Entry) != sizeof(kAclVersion) || load<uint32_t>(bytes) != kAclVersion) {
    return std::nullopt;
  }
  std::vector<Entry> entries;
  for (size_t at = sizeof(kAclVersion); at < bytes.size(); at += sizeof(Entry)) {
    entries.push_back(load<Entry>(bytes.subspan(at)));
  }
  Acl acl(std::move(entries));
  if (!acl.has(Tag::owner) || !acl.has(Tag::owning_group) || !acl.has(Tag::other)) {
    return std::nullopt;
  }
  return acl;
}

std::string Acl::value() const {
  std::string text(text_of(memory_of(kAclVersion)));
  for (const Entry& entry : entries_) {
    text.append(text_of(memory_of(entry)));
  }
  return text;
}

bool Acl::has(Tag tag) const {
  return std::ranges::find(entries_, tag, &Entry::tag) != entries_.end();
}

unsigned Acl::rights_of(Tag tag) const {
  const auto found = std::ranges::find(entries_, tag, &Entry::tag);
  return found == entries_.end() ? 0 : found->rights & kAllRights;
}

uint32_t Acl::applied_to(uint32_t mode) const {
  return (mode & ~uint32_t{ACCESSPERMS}) | (rights_of(Tag::owner) << 6U) |
         (rights_of(group_class()) << 3U) | rights_of(Tag::other);
}

Acl Acl::with_mode(uint32_t mode) const {
  Acl changed = *this;
  for (Entry& entry : changed.entries_) {
    if (entry.tag == Tag::owner) {
      entry.rights = (mode >> 6U) & kAllRights;
    } else if (entry.tag == group_class()) {
      entry.rights = (mode >> 3U) & kAllRights;
    } else if (entry.tag == Tag::other) {
      entry.rights = mode & kAllRights;
    }
  }
  return changed;
}

// A named user may be in the owning group or not, and a named group's members may be anybody.
uint32_t Acl::safe_mode(uint32_t mode) const {
  const unsigned mask = rights_of(group_class());
  unsigned group = rights_of(Tag::owning_group) & mask;
  unsigned other = rights_of(Tag::other);
  for (const Entry& entry : entries_) {
    if (entry.tag == Tag::user) {
      group &= entry.rights;
    }
    if (entry.tag == Tag::user || entry.tag == Tag::group) {
      other &= entry.rights & mask;
    }
  }
  return (mode & ~uint32_t{S_IRWXG | S_IRWXO}) | (group << 3U) | other;
}

bool Acl::permits(unsigned right, uint32_t uid, std::span<const uint32_t> groups,
                  uint32_t owning_gid) const {
  const unsigned masked = right & rights_of(group_class());
  bool is_in_a_group = false;
  for (const Entry& entry : entries_) {
    if (entry.tag == Tag::user && entry.id == uid) {
      return (entry.rights & masked) != 0;
    }
    const bool is_group = entry.tag == Tag::group || entry.tag == Tag::owning_group;
    if (is_group &&
        std::ranges::count(groups, entry.tag == Tag::group ? entry.id : owning_gid) > 0) {
      if ((entry.rights & masked) != 0) {
        return true;
      }
      is_in_a_group = true;
    }
  }
  return !is_in_a_group && (rights_of(Tag::other) & right) != 0;
}

std::optional<Acl> access_acl_of(std::string_view packed_xattrs, uint32_t mode) {
  if (packed_xattrs.empty()) {
    return std::nullopt;
  }
  const std::optional<Acl> acl = Acl::parse(unpack_xattrs(packed_xattrs)[kAccessAcl]);
  return acl ? std::optional(acl->with_mode(mode)) : std::nullopt;
}

}  // namespace stokefs
