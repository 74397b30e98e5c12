#include "transfer/drain/target_files.h"

#include "core/text.h"
#include "meta/protocol/segment.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

constexpr size_t kListers = 16;

bool is_link_object(std::string_view key, const Found& found, const Entries& entries) {
  const auto entry = entries.find(key);
  return found.facts.is(Facts::object) && S_ISREG(found.facts.mode) && key.ends_with(kLinkSuffix) &&
         found.facts.size <= kMaxLinkTargetBytes &&
         (entry == entries.end() || !S_ISREG(entry->second.mode));
}

void add_file(TargetFiles& files, std::string path, Found found, const Entries& entries) {
  if (is_link_object(path, found, entries)) {
    path.resize(path.size() - kLinkSuffix.size());
    found.facts.mode = S_IFLNK | ACCESSPERMS;
  }
  // On S3 a link and a file can have one name. The one that was drained keeps it, or the newer.
  if (const auto rival = files.found.find(path); rival != files.found.end()) {
    const auto entry = entries.find(path);
    if (entry == entries.end() ? rival->second.facts.mtime_s <= found.facts.mtime_s
                               : is_as_drained(entry->second, found)) {
      std::swap(rival->second, found);
    }
    path = path_when_replaced(path, 0);
  }
  files.found[path] = std::move(found);
}

}  // namespace

Result<std::unique_ptr<Source>> open_target_source(const scratch::VolumeData& volume,
                                                   const std::string& top, Duration patience,
                                                   const CancelToken& cancel_token) {
  const std::string place = joined(volume.target, top);
  if (S3Address::is_one(place)) {
    return open_s3_source(place, volume.endpoint, patience, cancel_token);
  }
  // The volume would have a folder where the target has a link, and a drain would drop the link.
  Path way = volume.target;
  for (const std::string_view name : split(top, '/')) {
    std::error_code is_no_link;
    const Path next = std::filesystem::read_symlink(way /= name, is_no_link);
    if (!is_no_link) {
      return fail(Errc::invalid,
                  "{} is a link to {}.\nGive --restore what it leads to, or no path.",
                  quote(way.native()), quote(next.native()));
    }
  }
  return open_local_source(place, false);
}

Result<TargetFiles> list_target(const Context& context, const std::string& top,
                                const Entries& entries) {
  const CancelToken& cancel_token = context.client.cancel_token();
  auto source = open_target_source(context.client.volume(), top, context.patience, cancel_token);
  if (!source && source.error().code == Errc::not_found && !top.empty()) {
    return TargetFiles();
  }
  TargetFiles files{.source = TRY(std::move(source))};
  Selection selection{.leaves_out_records = false};
  if (top.empty()) {
    selection.excludes = {TRY(Glob::parse("/lost+found")),
                          TRY(Glob::parse(fmt::format("/{}*", scratch::kReservedPrefix)))};
  }
  std::mutex mutex;
  bool has_any = false;
  const auto add = [&](const std::string& path, const Found& found) {
    const std::scoped_lock lock(mutex);
    has_any = true;
    if (selection.choose(path, S_ISDIR(found.facts.mode)) != Selection::Choice::left) {
      add_file(files, path, found, entries);
      context.progress.counting(files.found.size());
    }
    return cancel_token.check();
  };
  const Source::Sink sink{
      .add = [&](const Found& found) { return add(joined(top, found.path), found); },
      .add_lone_file = [&](const Found& found) { return add(top, found); },
      .skip_special = [](uint32_t, const std::string&) {}};
  CancelToken failure;
  TaskGroup tasks(failure, kListers);
  tasks.submit([&] { return files.source->list(selection, tasks, sink); });
  if (const Result<void> listed = tasks.finish();
      !listed && (has_any || listed.error().code != Errc::not_found)) {
    return listed.error();
  }
  return files;
}

}  // namespace stokefs::drain
