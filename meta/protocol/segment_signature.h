// What the metadata service signs, so that a mount can take a segment from a peer.
#pragma once

#include "core/id.h"
#include "transport/common/signing.h"

namespace stokefs {

inline std::string segment_statement(const Id& version, uint32_t number, Bytes segment) {
  return fmt::format("segment {} {} {}", version.hex(), number, text_of(sha256(segment)));
}

}  // namespace stokefs
