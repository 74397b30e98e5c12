#include "core/result.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace stokefs {

void invariant_broken(const char* condition, const char* file, int line) {
  fmt::print(stderr, "stokefs: internal error at {}:{}: {} does not hold\n", file, line, condition);
  std::abort();
}

Error Error::within(std::string_view context) const {
  return {code, fmt::format("{}: {}", context, message)};
}

Error Error::with_remedy(std::string_view remedy) const {
  return {code, fmt::format("{}\n{}", message, remedy)};
}

Error os_error(int number, std::string_view what) {
  Errc code = Errc::io;
  if (number == ENOENT) {
    code = Errc::not_found;
  } else if (number == ENOSPC || number == EDQUOT) {
    code = Errc::no_space;
  }
  return fail(code, "{}: {}", what, std::generic_category().message(number));
}

int to_errno(const Error& error) {
  switch (error.code) {
    case Errc::invalid:
      return EINVAL;
    case Errc::not_found:
      return ENOENT;
    case Errc::stale:
      return ESTALE;
    case Errc::interrupted:
      return EINTR;
    default:
      return EIO;
  }
}

}  // namespace stokefs
