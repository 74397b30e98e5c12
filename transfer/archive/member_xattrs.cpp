#include "transfer/archive/member_xattrs.h"

#include <archive.h>
#include <archive_entry.h>
#include <grp.h>
#include <pwd.h>

#include <mutex>

#include "core/acl.h"
#include "core/xattrs.h"

namespace stokefs {
namespace {

std::optional<Acl::Tag> tag_of(int library_tag) {
  switch (library_tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
      return Acl::Tag::owner;
    case ARCHIVE_ENTRY_ACL_USER:
      return Acl::Tag::user;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
      return Acl::Tag::owning_group;
    case ARCHIVE_ENTRY_ACL_GROUP:
      return Acl::Tag::group;
    case ARCHIVE_ENTRY_ACL_MASK:
      return Acl::Tag::mask;
    case ARCHIVE_ENTRY_ACL_OTHER:
      return Acl::Tag::other;
    default:
      return std::nullopt;
  }
}

// Each is looked up once, since that can take a call to a directory service.
uint32_t id_named(Acl::Tag tag, const std::string& name) {
  static std::mutex mutex;
  static std::map<std::pair<Acl::Tag, std::string>, uint32_t> known;
  const std::scoped_lock lock(mutex);
  const auto [id, is_new] = known.try_emplace({tag, name}, Acl::kNoId);
  if (is_new && tag == Acl::Tag::user) {
    const passwd* user = getpwnam(name.c_str());
    id->second = user == nullptr ? Acl::kNoId : user->pw_uid;
  } else if (is_new) {
    const group* found = getgrnam(name.c_str());
    id->second = found == nullptr ? Acl::kNoId : found->gr_gid;
  }
  return id->second;
}

std::optional<Acl> acl_of(archive_entry* entry, int type) {
  if (archive_entry_acl_reset(entry, type) == 0) {
    return std::nullopt;
  }
  std::vector<Acl::Entry> entries;
  unsigned for_users = ~0U;  // What all those who are left out may do.
  unsigned for_anyone = ~0U;
  int found_type = 0;
  int rights = 0;
  int library_tag = 0;
  int id = 0;
  const char* name = nullptr;
  while (archive_entry_acl_next(entry, type, &found_type, &rights, &library_tag, &id, &name) ==
         ARCHIVE_OK) {
    const auto tag = tag_of(library_tag);
    const bool is_named = tag == Acl::Tag::user || tag == Acl::Tag::group;
    uint32_t number = is_named ? static_cast<uint32_t>(id) : Acl::kNoId;
    if (tag && is_named && number == Acl::kNoId && name != nullptr) {
      number = id_named(*tag, name);
    }
    if (tag && (!is_named || number != Acl::kNoId)) {
      entries.push_back({.tag = *tag, .rights = static_cast<uint16_t>(rights), .id = number});
    } else if (is_named) {
      for_anyone &= rights;
      for_users &= tag == Acl::Tag::user ? rights : ~0U;
    }
  }
  for (Acl::Entry& each : entries) {
    if (each.tag == Acl::Tag::other) {
      each.rights = static_cast<uint16_t>(each.rights & for_anyone);
    } else if (each.tag == Acl::Tag::owning_group || each.tag == Acl::Tag::group) {
      each.rights = static_cast<uint16_t>(each.rights & for_users);
    }
  }
  return Acl::parse(Acl(std::move(entries)).value());
}

// A tar writes these two characters of an attribute's name so, and the library leaves them.
std::string unescaped(std::string name) {
  for (size_t at = name.find('%'); at != std::string::npos; at = name.find('%', at + 1)) {
    if (const std::string escape = name.substr(at, 3); escape == "%3D" || escape == "%25") {
      name.replace(at, escape.size(), escape == "%3D" ? "=" : "%");
    }
  }
  return name;
}

}  // namespace

void read_member_xattrs(archive_entry* entry, Member& member) {
  Xattrs xattrs;
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    if (is_kept_xattr(name)) {
      xattrs[unescaped(name)] = size == 0 ? "" : std::string(static_cast<const char*>(value), size);
    }
  }
  // One that is there as an attribute has numbers, and so comes first.
  for (const auto& [acl_name, type] : {std::pair(kAccessAcl, ARCHIVE_ENTRY_ACL_TYPE_ACCESS),
                                       std::pair(kDefaultAcl, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT)}) {
    std::optional<Acl> acl = Acl::parse(xattrs[acl_name]);
    xattrs.erase(acl_name);
    acl = acl ? acl : acl_of(entry, type);
    if (acl && type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS) {
      member.mode = acl->applied_to(member.mode);
    }
    if (acl && (type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS ? !acl->is_plain() : S_ISDIR(member.mode))) {
      xattrs[acl_name] = acl->value();
    }
  }
  member.xattrs = pack_xattrs(xattrs);
}

}  // namespace stokefs
