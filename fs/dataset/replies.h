// What a DatasetTree gives, as replies to FUSE. Only adapters include it.
#pragma once

#include <fuse_lowlevel.h>

#include "fs/dataset/dataset_tree.h"

namespace stokefs {

inline double seconds_in(Duration time) {
  return std::chrono::duration<double>(time).count();
}

inline fuse_entry_param entry_of(const DatasetTree::Found& found) {
  return {.ino = found.attributes.st_ino,
          .attr = found.attributes,
          .attr_timeout = seconds_in(found.attributes_last),
          .entry_timeout = seconds_in(found.name_lasts)};
}

inline void reply_with_entry(fuse_req_t request, const Result<DatasetTree::Found>& found) {
  const fuse_entry_param entry = entry_of(*found);
  fuse_reply_entry(request, &entry);
}

inline void reply_with_attributes(fuse_req_t request, const Result<DatasetTree::Found>& found) {
  fuse_reply_attr(request, &found->attributes, seconds_in(found->attributes_last));
}

// A DatasetTree::ListSink. Its copies share their content.
class ListingPage {
 public:
  ListingPage(size_t size, bool has_attributes)
      : page_(std::make_shared<Page>(Page{.memory = Buffer(size)})),
        has_attributes_(has_attributes) {}

  // libfuse ignores the request in these two calls, which is as well: it may have been answered.
  bool operator()(const DatasetTree::Listed& listed) const {
    char* const place = reinterpret_cast<char*>(page_->memory.data()) + page_->used;
    const size_t room = page_->memory.size() - page_->used;
    const char* const name = page_->name.assign(listed.name).c_str();
    const auto next = static_cast<off_t>(listed.next_offset);
    fuse_entry_param entry = entry_of(listed.found);
    entry.ino = listed.is_complete ? entry.ino : 0;
    const size_t needed = has_attributes_
                              ? fuse_add_direntry_plus(nullptr, place, room, name, &entry, next)
                              : fuse_add_direntry(nullptr, place, room, name, &entry.attr, next);
    page_->used += needed <= room ? needed : 0;
    return needed <= room;
  }

  void send(fuse_req_t request) const {
    fuse_reply_buf(request, reinterpret_cast<char*>(page_->memory.data()), page_->used);
  }

 private:
  struct Page {
    Buffer memory;
    size_t used = 0;
    std::string name;
  };

  std::shared_ptr<Page> page_;
  bool has_attributes_;
};

}  // namespace stokefs
