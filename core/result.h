// Operating errors as values, and checks of invariants.
#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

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
};

// The message's first line names the cause; a second line, if any, is the remedy.
struct Error {
  Errc code = Errc::io;
  std::string message;

  [[nodiscard]] Error within(std::string_view context) const;
  [[nodiscard]] Error with_remedy(std::string_view remedy) const;
};

template <class... Args>
[[nodiscard]] Error fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// "what: the system's words for number".
[[nodiscard]] Error os_error(int number, std::string_view what);

// The one place where an error becomes an errno.
[[nodiscard]] int to_errno(const Error& error);

template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return *held<T>(state_); }
  const T& operator*() const { return *held<T>(state_); }
  T* operator->() { return held<T>(state_); }
  const T* operator->() const { return held<T>(state_); }
  T take() && { return std::move(**this); }
  [[nodiscard]] const Error& error() const { return *held<Error>(state_); }

 private:
  template <class Wanted, class State>
  static auto* held(State& state) {
    auto* found = std::get_if<Wanted>(&state);
    STOKEFS_CHECK(found != nullptr);
    return found;
  }

  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  void take() && {}
  [[nodiscard]] const Error& error() const {
    STOKEFS_CHECK(error_.has_value());
    return *error_;
  }

 private:
  std::optional<Error> error_;
};

// Receives the outcome of asynchronous work, once.
template <class T>
using Callback = std::function<void(Result<T>)>;

}  // namespace stokefs
