// Operating errors as values, and checks of invariants.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

// Aborts when a condition that only a bug of ours can break is false. Always on.
#define STOKEFS_CHECK(condition) \
  ((condition) ? void() : ::stokefs::invariant_broken(#condition, __FILE__, __LINE__))

// Evaluates to a Result's value, or returns its error from the enclosing function.
#define TRY(...)                                    \
  ({                                                \
    _Pragma("GCC diagnostic push");                 \
    _Pragma("GCC diagnostic ignored \"-Wshadow\""); \
    auto tried_result = (__VA_ARGS__);              \
    _Pragma("GCC diagnostic pop");                  \
    if (!tried_result) {                            \
      return tried_result.error();                  \
    }                                               \
    std::move(tried_result).take();                 \
  })

namespace stokefs {

[[noreturn]] void invariant_broken(const char* condition, const char* file, int line);

// The numbers travel in replies: add, never renumber.
enum class Errc : uint8_t {
  io = 1,
  invalid = 2,
  not_found = 3,
  conflict = 4,
  no_space = 5,
  denied = 6,
  damaged = 7,
  unsupported = 8,
  unavailable = 9,  // Worth trying again.
  timed_out = 10,
  stale = 11,  // The version has been removed.
  interrupted = 12,
  not_loaded = 13,  // An index query needs a segment that is not in memory.

  // Of scratch volumes.
  not_directory = 14,
  is_directory = 15,
  not_empty = 16,
  exists = 17,
  over_quota = 18,
  no_attribute = 19,
  too_large = 20,
  too_many_links = 21,
  name_too_long = 22,
  lapsed = 23,  // The session has ended.
  no_lock = 24,
  busy = 25,
  overtaken = 26,  // Another client has written first.
  diverged = 27,   // A volume and its target have both changed.

  // Of overlays.
  cross_device = 28,
  read_only = 29,

  not_leader = 30,  // Another server is to be asked. The message is its address, if that is known.
  too_many_open = 31,
};

// The message's first line names the cause; a second line, if any, is the remedy.
struct Error {
  // None of these is inline: every TRY has them on its cold path, where they only slow the build.
  Error();
  explicit Error(Errc cause);
  Error(Errc cause, std::string words);
  Error(const Error& other);
  Error(Error&& other) noexcept;
  Error& operator=(const Error& other);
  Error& operator=(Error&& other) noexcept;
  ~Error();

  [[nodiscard]] Error within(std::string_view context) const;
  [[nodiscard]] Error with_remedy(std::string_view remedy) const;

  Errc code = Errc::io;
  std::string message;
};

[[nodiscard]] Error formatted_error(Errc code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[nodiscard]] Error fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return formatted_error(code, format, fmt::make_format_args(args...));
}

// "what: the system's words for number".
[[nodiscard]] Error os_error(int number, std::string_view what);

// The one place where an error becomes an errno.
[[nodiscard]] int to_errno(const Error& error);

// A value or an error. It is a plain union, since a std::variant for each of some hundred types is
// slow to compile.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)), has_value_(true) {}
  Result(const Error& error) : error_(error) {}
  Result(Error&& error) : error_(std::move(error)) {}

  Result(const Result& other)
    requires std::is_copy_constructible_v<T>
  {
    construct_from(other);
  }
  Result(Result&& other) noexcept { construct_from(std::move(other)); }
  Result& operator=(Result other) noexcept {
    destroy();
    construct_from(std::move(other));
    return *this;
  }
  ~Result() { destroy(); }

  explicit operator bool() const { return has_value_; }
  T& operator*() {
    STOKEFS_CHECK(has_value_);
    return value_;
  }
  const T& operator*() const {
    STOKEFS_CHECK(has_value_);
    return value_;
  }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  T take() && { return std::move(**this); }
  [[nodiscard]] const Error& error() const {
    STOKEFS_CHECK(!has_value_);
    return error_;
  }

 private:
  template <class Other>
  void construct_from(Other&& other) {
    has_value_ = other.has_value_;
    if (has_value_) {
      new (&value_) T(std::forward<Other>(other).value_);
    } else {
      new (&error_) Error(std::forward<Other>(other).error_);
    }
  }

  void destroy() {
    if (has_value_) {
      value_.~T();
    } else {
      error_.~Error();
    }
  }

  union {
    T value_;
    Error error_;
  };
  bool has_value_ = false;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(const Error& error) : error_(error) {}
  Result(Error&& error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  void take() && {}
  [[nodiscard]] const Error& error() const {
    STOKEFS_CHECK(error_.has_value());
    return *error_;
  }

 private:
  std::optional<Error> error_;
};

// Passes an outcome on, with the context before an error's message.
template <class T>
Result<T> within(std::string_view context, Result<T> outcome) {
  if (!outcome) {
    return outcome.error().within(context);
  }
  return outcome;
}

// Receives the outcome of asynchronous work, once.
template <class T>
using Callback = std::function<void(Result<T>)>;

}  // namespace stokefs
