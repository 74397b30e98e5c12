// What every unit test uses: Catch2 of either major version, and a few helpers.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "core/buffer.h"
#include "core/event_loop.h"
#include "core/file.h"
#include "core/id.h"

namespace stokefs {

// The value, or a failure of the test that shows the error.
template <class T>
T must(Result<T> result) {
  if (!result) {
    FAIL(result.error().message);
  }
  return std::move(result).take();
}

// The error, or a failure of the test.
template <class T>
Error error_of(const Result<T>& result) {
  REQUIRE(!result);
  return result.error();
}

inline bool mentions(const Error& error, std::string_view words) {
  UNSCOPED_INFO(error.message);
  return error.message.find(words) != std::string::npos;
}

// The same bytes for the same seed.
std::string pattern(size_t size, uint64_t seed = 1);

// A blob's sealed blocks.
Buffer sealed_copy(const Id& blob, std::string_view content);

// Fails the test if the condition does not come true within several seconds.
void run_until(EventLoop& loop, const std::function<bool()>& condition);

// Fixes RapidCheck's seed, unless RC_PARAMS is set.
void seed_properties();

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  [[nodiscard]] const Path& path() const { return path_; }

  // Makes the folders above it too.
  void write(const Path& name, std::string_view content) const;

 private:
  Path path_;
};

}  // namespace stokefs
