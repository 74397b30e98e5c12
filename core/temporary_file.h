// Where a process keeps what does not fit in memory.
#pragma once

#include "core/file.h"

namespace stokefs {

std::string temporary_directory();

// Only its owner could open it, and it has no name by the time that it is given.
Result<Fd> make_temporary_file(const std::string& directory = temporary_directory());

}  // namespace stokefs
