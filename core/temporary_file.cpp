#include "core/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace stokefs {

// /tmp is often memory.
std::string temporary_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

Result<Fd> make_temporary_file(const std::string& directory) {
  std::string name = directory + "/stokefs-XXXXXX";
  Fd file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) {
    return os_error(errno, "no file can be made");
  }
  unlink(name.c_str());
  return file;
}

}  // namespace stokefs
