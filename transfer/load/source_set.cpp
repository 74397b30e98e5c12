#include "transfer/load/source_set.h"

#include "core/text.h"
#include "transfer/s3/bucket.h"
#include "transport/common/address.h"

namespace stokefs::loader {
namespace {

constexpr Duration kSourcePatience = 10s;

Error away(const Error& error) {
  return {Errc::unavailable, error.message};
}

}  // namespace

// A folder that is empty is taken for the mount point of a file system that is away.
Result<std::unique_ptr<Source>> SourceSet::open(uint32_t origin) const {
  const std::string& text = backing_.sources.at(origin);
  std::error_code unknown;
  if (S3Address::is_one(text)) {
    return open_s3_source(text, backing_.endpoint, kSourcePatience, cancel_token_);
  }
  if (std::filesystem::is_directory(text, unknown) && std::filesystem::is_empty(text, unknown)) {
    return fail(Errc::not_found, "{} is empty", quote(text));
  }
  auto source = TRY(open_local_source(text, backing_.follows_links));
  if (backing_.host != host_name() && origin < backing_.fingerprints.size() &&
      backing_.fingerprints[origin] != source->fingerprint()) {
    return fail(Errc::not_found, "{} is not what {} has at that path", quote(text),
                quote(backing_.host));
  }
  return source;
}

Result<Source*> SourceSet::source(uint32_t origin) {
  if (origin >= sources_.size()) {
    return fail(Errc::damaged, "the version's record names no such source");
  }
  const std::scoped_lock lock(mutex_);
  if (!sources_[origin]) {
    auto opened = open(origin);
    if (!opened) {
      return away(opened.error());
    }
    sources_[origin] = std::move(*opened);
  }
  return sources_[origin].get();
}

Result<void> SourceSet::check_all() {
  for (uint32_t origin = 0; origin < sources_.size(); ++origin) {
    TRY(open(origin));
  }
  return {};
}

Result<Buffer> SourceSet::read(const wire::PlannedChunkData& chunk) {
  const Found file{.path = chunk.path,
                   .facts = {.size = chunk.size, .stamp = chunk.stamp, .flags = chunk.flags},
                   .extra = chunk.extra};
  const Buffer bytes(chunk.length);
  Source& from = *TRY(source(chunk.origin));
  // The source may have come back between a failure and the look at it, so one is not believed.
  Result<void> done;
  for (int attempt = 0; attempt < 2; ++attempt) {
    done = reader_of(from, file)(chunk.file_offset, bytes.bytes());
    if (done) {
      return bytes;
    }
    const Errc code = done.error().code;
    if (code == Errc::unavailable || code == Errc::timed_out || code == Errc::interrupted) {
      return away(done.error());
    }
    if (const auto again = open(chunk.origin); !again) {
      return away(again.error());
    }
  }
  return done.error().code == Errc::conflict
             ? fail(Errc::conflict, "{} has changed or gone since it was listed",
                    from.shown(chunk.path))
             : done.error();
}

}  // namespace stokefs::loader
