#include "fs/volume/listings.h"

#include <sys/stat.h>

namespace stokefs::scratch {
namespace {

void give(const ListingData& page, uint64_t after, uint64_t newest, const Listings::Sink& sink) {
  for (const EntryData& entry : page.entries) {
    if (entry.offset > newest || (entry.offset > after && !sink(entry))) {
      return;
    }
  }
}

}  // namespace

void Listings::list(uint64_t handle, uint64_t inode, uint64_t offset, Sink sink,
                    Callback<void> done) {
  std::shared_ptr<Open>& open = open_[handle];
  if (!open || offset == 0) {
    open = std::make_shared<Open>();
  }
  const ListingData& page = open->page;
  if (open->newest != 0 && offset >= open->after &&
      (page.next.empty() || offset < page.entries.back().offset)) {
    give(page, offset, open->newest, sink);
    done({});
    return;
  }
  link_.call(kList, {.inode = inode, .after = offset},
             [open, inode, offset, sink = std::move(sink),
              done = std::move(done)](Result<ListingData> listed) {
               if (!listed) {
                 done(listed.error());
                 return;
               }
               // No stamp is as low as these offsets.
               listed->entries.insert(
                   listed->entries.begin(),
                   {{.name = ".", .inode = inode, .type = S_IFDIR, .offset = 1},
                    {.name = "..", .inode = listed->parent, .type = S_IFDIR, .offset = 2}});
               *open = {open->newest == 0 ? listed->clock : open->newest, offset,
                        std::move(*listed)};
               give(open->page, offset, open->newest, sink);
               done({});
             });
}

}  // namespace stokefs::scratch
