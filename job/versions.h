// Stages what a run asks for, once for a whole job, and settles which versions the job sees.
#pragma once

#include "job/place.h"
#include "job/relay.h"
#include "transport/cluster_file.h"

namespace stokefs::job {

struct Wanted {
  std::map<std::string, Words> sources;  // By the dataset's name.
  Words stage_options;
  Words datasets;
};

// Gives each as NAME@N.
Result<Words> settle_versions(const ClusterFile& file, const Wanted& wanted, const Place& place,
                              Relay& relay);

// Those of the versions, each NAME@N, that are on demand and that this user has staged. A loader
// reads what the stager has named, with its own user's rights, so nobody else's are loaded unasked.
Result<Words> find_own_loads(const ClusterFile& file, const Words& labels);

}  // namespace stokefs::job
