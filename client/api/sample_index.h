// A version's regular files by their number. Belongs to one event loop.
#pragma once

#include "client/index.h"

namespace stokefs {

// These may fail as any query of the view does.
class SampleIndex {
 public:
  // The sample of that number, which must be below the version's count of files.
  Result<Node> at(IndexView& view, uint32_t number);

 private:
  // Files that follow one another both in number and in position.
  struct Run {
    uint32_t position = 0;
    uint32_t count = 0;
  };

  std::map<uint32_t, Run> runs_;  // By first number. They spare most searches.
};

}  // namespace stokefs
