// Where a user's cluster is when nobody names it.
#pragma once

#include "transport/cluster_file.h"

namespace stokefs {

// $STOKEFS_DIR, else this user's folder under /var/tmp. It need not exist yet; one that another
// user could have prepared is refused.
Result<Path> default_embedded_directory();

// The file, unless that is empty; else $STOKEFS_CLUSTER; else the embedded cluster's.
Result<Path> chosen_cluster_path(std::string_view file);
Result<ClusterFile> read_chosen_cluster(std::string_view file);

}  // namespace stokefs
