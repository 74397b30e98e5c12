// The extended attributes and ACLs of an archive's member.
#pragma once

#include "transfer/archive/archive_reader.h"

namespace stokefs {

// An ACL also sets the mode's bits for the group. Its entries for users and groups that are named
// without a number, and are unknown on this machine, are left out; and what those deny, it
// then denies to all whom they could have meant.
void read_member_xattrs(archive_entry* entry, Member& member);

}  // namespace stokefs
