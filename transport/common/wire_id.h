// Lets generated FlatBuffers code hold our Id where a schema says Uid.
#pragma once

#include "core/id.h"

namespace stokefs::wire {
struct Uid;
}

// NOLINTBEGIN(readability-identifier-naming): FlatBuffers fixes these names.
namespace flatbuffers {
stokefs::wire::Uid Pack(const stokefs::Id& id);
stokefs::Id UnPack(const stokefs::wire::Uid& id);
}  // namespace flatbuffers
// NOLINTEND(readability-identifier-naming)
