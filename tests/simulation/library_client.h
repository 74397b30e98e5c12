// Reads a dataset through the C interface, as a training program does.
#pragma once

#include "core/file.h"
#include "tests/simulation/model.h"

namespace stokefs::simulation {

// Reads all of "NAME@N", in batches of pieces whose order and sizes the seed picks.
Result<FileTree> read_with_library(const Path& cluster_file, const std::string& label);

}  // namespace stokefs::simulation
