#include "core/result.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace stokefs {

void invariant_broken(const char* condition, const char* file, int line) {
  fmt::print(stderr, "stokefs: internal error at {}:{}: {} does not hold\n", file, line, condition);
  std::abort();
}

Error::Error() = default;
Error::Error(Errc cause) : code(cause) {}
Error::Error(Errc cause, std::string words) : code(cause), message(std::move(words)) {}
Error::Error(const Error& other) = default;
Error::Error(Error&& other) noexcept = default;
Error& Error::operator=(const Error& other) = default;
Error& Error::operator=(Error&& other) noexcept = default;
Error::~Error() = default;

Error Error::within(std::string_view context) const {
  return {code, fmt::format("{}: {}", context, message)};
}

Error Error::with_remedy(std::string_view remedy) const {
  return {code, fmt::format("{}\n{}", message, remedy)};
}

Error formatted_error(Errc code, fmt::string_view format, fmt::format_args args) {
  return {code, fmt::vformat(format, args)};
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
  constexpr auto kNumbers =
      std::to_array<std::pair<Errc, int>>({{Errc::invalid, EINVAL},
                                           {Errc::not_found, ENOENT},
                                           {Errc::no_space, ENOSPC},
                                           {Errc::denied, EACCES},
                                           {Errc::stale, ESTALE},
                                           {Errc::interrupted, EINTR},
                                           {Errc::not_directory, ENOTDIR},
                                           {Errc::is_directory, EISDIR},
                                           {Errc::not_empty, ENOTEMPTY},
                                           {Errc::exists, EEXIST},
                                           {Errc::over_quota, EDQUOT},
                                           {Errc::no_attribute, ENODATA},
                                           {Errc::too_large, EFBIG},
                                           {Errc::too_many_links, EMLINK},
                                           {Errc::name_too_long, ENAMETOOLONG},
                                           {Errc::no_lock, ENOLCK},
                                           {Errc::busy, EAGAIN},
                                           {Errc::cross_device, EXDEV},
                                           {Errc::too_many_open, ENFILE},
                                           {Errc::read_only, EROFS}});
  for (const auto& [code, number] : kNumbers) {
    if (code == error.code) {
      return number;
    }
  }
  return EIO;
}

}  // namespace stokefs
