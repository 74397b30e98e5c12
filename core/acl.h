// A POSIX ACL, in the form in which Linux passes it as an extended attribute.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace stokefs {

class Acl {
 public:
  enum class Tag : uint16_t {  // NOLINT(performance-enum-size): it is the stored form.
    owner = 1,
    user = 2,
    owning_group = 4,
    group = 8,
    mask = 16,
    other = 32
  };

  static constexpr uint32_t kNoId = UINT32_MAX;

  struct Entry {
    Tag tag{};
    uint16_t rights = 0;  // As a mode's bits for others.
    uint32_t id = kNoId;
  };

  // In any order. It gets a mask if it needs one.
  explicit Acl(std::vector<Entry> entries);

  static std::optional<Acl> parse(std::string_view value);
  [[nodiscard]] std::string value() const;

  // Whether a mode says it all.
  [[nodiscard]] bool is_plain() const { return !has(Tag::mask); }

  // A file's mode and its ACL share nine bits, with the mask as the group's.
  [[nodiscard]] uint32_t applied_to(uint32_t mode) const;
  [[nodiscard]] Acl with_mode(uint32_t mode) const;

  // For where the ACL cannot go: a mode that lets nobody do more than it does.
  [[nodiscard]] uint32_t safe_mode(uint32_t mode) const;

  // Of somebody who is not the owner.
  [[nodiscard]] bool permits(unsigned right, uint32_t uid, std::span<const uint32_t> groups,
                             uint32_t owning_gid) const;

 private:
  [[nodiscard]] bool has(Tag tag) const;
  [[nodiscard]] unsigned rights_of(Tag tag) const;
  [[nodiscard]] Tag group_class() const { return is_plain() ? Tag::owning_group : Tag::mask; }

  std::vector<Entry> entries_;
};

// Of the access ACL among packed attributes, if there is one, with the file's mode.
std::optional<Acl> access_acl_of(std::string_view packed_xattrs, uint32_t mode);

}  // namespace stokefs
