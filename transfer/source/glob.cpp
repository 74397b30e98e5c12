#include "transfer/source/glob.h"

#include <fnmatch.h>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxSteps = 63;
constexpr std::string_view kAnyDepth = "**";

constexpr uint64_t bit(size_t step) {
  return uint64_t{1} << step;
}

}  // namespace

Result<Glob> Glob::parse(std::string_view pattern) {
  Glob glob;
  glob.pattern_ = pattern;
  if (pattern.find('/') > pattern.find_last_not_of('/')) {
    glob.steps_.emplace_back(kAnyDepth);
  }
  const size_t implied = glob.steps_.size();
  for (const std::string_view step : split(pattern, '/')) {
    if (step != ".") {
      glob.steps_.emplace_back(step);
    }
  }
  if (glob.steps_.size() == implied || glob.steps_.size() > kMaxSteps) {
    return fail(Errc::invalid, "the pattern {} must have 1 to {} names", quote(pattern), kMaxSteps);
  }
  return glob;
}

// Bit n of the states says that the first n steps match the names so far.
uint64_t Glob::with_skips(uint64_t states) const {
  for (size_t step = 0; step < steps_.size(); ++step) {
    if ((states & bit(step)) != 0 && steps_[step] == kAnyDepth) {
      states |= bit(step + 1);
    }
  }
  return states;
}

Glob::Match Glob::match(std::span<const std::string> names, bool is_directory) const {
  uint64_t states = with_skips(bit(0));
  for (const std::string& name : names) {
    uint64_t next = 0;
    for (size_t step = 0; step < steps_.size(); ++step) {
      if ((states & bit(step)) == 0) {
        continue;
      }
      if (steps_[step] == kAnyDepth) {
        next |= bit(step);
      } else if (fnmatch(steps_[step].c_str(), name.c_str(), 0) == 0) {
        next |= bit(step + 1);
      }
    }
    states = with_skips(next);
    if ((states & bit(steps_.size())) != 0 &&
        (is_directory || &name != &names.back() || !pattern_.ends_with('/'))) {
      has_matched_->store(true, std::memory_order_relaxed);
      return Match::yes;
    }
  }
  return is_directory && states != 0 ? Match::perhaps_below : Match::no;
}

}  // namespace stokefs
