// All that a target has at or beneath a path, whatever its record says.
#pragma once

#include "transfer/drain/target.h"

namespace stokefs::drain {

struct TargetFiles {
  std::unique_ptr<Source> source;                   // To read them with. Null if there are none.
  std::map<std::string, Found, std::less<>> found;  // By path in the volume.
};

// Errc::not_found may come as late as its listing.
Result<std::unique_ptr<Source>> open_target_source(const scratch::VolumeData& volume,
                                                   const std::string& top, Duration patience,
                                                   const CancelToken& cancel_token);

// The entries tell an object whose key only looks like a link's.
Result<TargetFiles> list_target(const Context& context, const std::string& top,
                                const Entries& entries);

}  // namespace stokefs::drain
