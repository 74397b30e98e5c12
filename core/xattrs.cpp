#include "core/xattrs.h"

namespace stokefs {

std::string pack_xattrs(const Xattrs& xattrs) {
  std::string packed;
  for (const auto& [name, value] : xattrs) {
    const auto length = static_cast<uint32_t>(value.size());
    packed.append(name).append(1, '\0').append(text_of(memory_of(length))).append(value);
  }
  return packed;
}

Xattrs unpack_xattrs(std::string_view packed) {
  Xattrs xattrs;
  while (true) {
    const std::string_view name = packed.substr(0, packed.find('\0'));
    if (packed.size() < name.size() + 1 + sizeof(uint32_t)) {
      return xattrs;
    }
    packed.remove_prefix(name.size() + 1);
    const auto length = load<uint32_t>(bytes_of(packed));
    packed.remove_prefix(sizeof(length));
    if (length > packed.size()) {
      return xattrs;
    }
    xattrs.emplace(name, packed.substr(0, length));
    packed.remove_prefix(length);
  }
}

}  // namespace stokefs
