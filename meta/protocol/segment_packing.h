// Turns a segment's entries into the columns of the current format. No I/O happens here.
#pragma once

#include "meta/protocol/segment.h"

namespace stokefs {

// The table has `entries`. Gives the segment's bytes.
Buffer pack_segment(wire::IndexSegmentData table, const Id& version, uint32_t number);

// The same segment, in the current format.
Buffer repack_segment(const Segment& segment, const Id& version, uint32_t number);

}  // namespace stokefs
