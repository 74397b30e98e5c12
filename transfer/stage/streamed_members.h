// The chosen members of a zip that is streamed. They wait here for the directory at its end, which
// alone has their modes, and tells a link from a file that holds the link's target.
#pragma once

#include "transfer/archive/zip_directory.h"
#include "transfer/source/source.h"

namespace stokefs {

class StreamedMembers {
 public:
  struct Entry {
    uint64_t number = 0;  // Among all the zip's members.
    Found found;
    Selection::Choice choice{};
    std::string text;  // Its content, if that could be a link's target.
  };

  // Before a file's content is read.
  Result<void> look_at(Stream& content);

  void add(uint64_t number, Found found, Selection::Choice choice);

  Result<std::deque<Entry>> finish(const std::deque<ZipRecord>& directory);

 private:
  std::deque<Entry> entries_;
  std::string text_;  // Of the next.
  uint64_t text_bytes_ = 0;
};

}  // namespace stokefs
