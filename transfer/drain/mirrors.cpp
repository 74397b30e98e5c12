#include "transfer/drain/mirrors.h"

namespace stokefs::drain {

Result<void> for_each_mirror(scratch::BlockingVolume& client, const std::string& path,
                             scratch::Reach reach,
                             const std::function<Result<void>(Entry&)>& visit) {
  scratch::MirrorRequestData request{.path = path, .reach = reach};
  while (true) {
    std::vector<Entry> page = TRY(client.ask(scratch::kGetMirrors, request)).mirrors;
    for (Entry& mirror : page) {
      request.after = mirror.path;
      TRY(visit(mirror));
    }
    if (page.size() < scratch::kMirrorsPerMessage) {
      return {};
    }
  }
}

Result<void> put_mirrors(scratch::BlockingVolume& client, std::vector<Entry> entries) {
  scratch::MirrorsData page;
  for (Entry& entry : entries) {
    entry.target.clear();
    entry.xattrs.clear();
    entry.holes.clear();
    const bool is_last = &entry == &entries.back();
    page.mirrors.push_back(std::move(entry));
    if (page.mirrors.size() == scratch::kMirrorsPerMessage || is_last) {
      TRY(client.ask(scratch::kPutMirrors, std::exchange(page, {})));
    }
  }
  return {};
}

Result<void> note_missing(scratch::BlockingVolume& client, std::span<const std::string> paths) {
  while (!paths.empty()) {
    const auto page = paths.first(std::min(paths.size(), scratch::kMirrorsPerMessage));
    TRY(client.ask(scratch::kNoteMissing, {.paths = {page.begin(), page.end()}}));
    paths = paths.subspan(page.size());
  }
  return {};
}

}  // namespace stokefs::drain
