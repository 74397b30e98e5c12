// Values of statfs's f_type that the kernel's headers have only from 5.17 on.
#pragma once

#include <cstdint>

namespace stokefs {

constexpr uint32_t kFuseType = 0x65735546;
constexpr uint32_t kCifsType = 0xFF534D42;
constexpr uint32_t kSmb2Type = 0xFE534D42;

}  // namespace stokefs
