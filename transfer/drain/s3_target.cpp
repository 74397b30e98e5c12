#include "transfer/drain/s3_target.h"

#include <flatbuffers/util.h>

#include <algorithm>

#include "core/text.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

constexpr size_t kMaxKeyBytes = 1024;
constexpr Duration kListingTrustedFor = 2s;

bool is_utf8(const std::string& text) {
  for (const char* rest = text.c_str(); *rest != '\0';) {
    if (flatbuffers::FromUTF8(&rest) < 0) {
      return false;
    }
  }
  return true;
}

}  // namespace

Found found_of(const S3Object& object, uint32_t mode) {
  return {.facts = {.size = object.size,
                    .mtime_s = object.modified_unix_s,
                    .mode = mode,
                    .flags = Facts::object},
          .extra = object.etag};
}

S3Target::S3Target(const S3Settings& settings, const S3Address& address, Duration patience,
                   const CancelToken& cancel_token, Progress& progress)
    : Target(progress),
      prefix_(address.key),
      record_(joined(prefix_, kRecordFolderName) + "/"),
      bucket_(settings, address.bucket, patience, cancel_token),
      sweeper_(settings, address.bucket, 1s, never_) {}

Result<bool> S3Target::is_empty() {
  return !TRY(has_any(prefix_.empty() ? "" : prefix_ + "/"));
}

Result<std::optional<Found>> S3Target::look(const std::string& path, uint32_t mode) {
  TRY(check_key(key_of(path, mode)));
  const auto object = TRY(find(key_of(path, mode)));
  return object ? std::optional(found_of(*object, mode)) : std::nullopt;
}

Result<bool> S3Target::has_folder(const std::string& path) {
  return is_utf8(path) ? has_any(joined(prefix_, path) + "/") : false;
}

Result<std::vector<RecordFile>> S3Target::list_record() {
  std::vector<RecordFile> files;
  TRY(bucket_.list(record_ + std::string(kRecordFilePrefix), [&](const S3Object& object) {
    if (const auto file = RecordFile::parse(object.key.substr(record_.size()), object.size)) {
      files.push_back(*file);
    }
    return Result<void>();
  }));
  return files;
}

Result<void> S3Target::read_record(const RecordFile& file, MutableBytes start) {
  return start.empty() ? Result<void>()
                       : bucket_.read({.key = record_ + file.name(), .size = file.bytes}, 0, start);
}

Result<void> S3Target::write_finished_record(const RecordFile& file, Bytes bytes) {
  TRY(bucket_.put({.key = record_ + file.name()}, bytes));
  return {};
}

Result<void> S3Target::clear_away(std::span<const RecordFile> files, uint64_t round) {
  std::vector<std::string> keys;
  const std::string staged = record_ + "staged/";
  TRY(bucket_.list(staged, [&](const S3Object& object) {
    const std::string rest = object.key.substr(staged.size());
    if (parse_number<uint64_t>(rest.substr(0, rest.find('-'))).value_or(0) < round) {
      keys.push_back(object.key);
    }
    return Result<void>();
  }));
  for (const RecordFile& file : files) {
    keys.push_back(record_ + file.name());
  }
  CancelToken failure;
  return in_parallel(keys.size(), failure, [&](size_t i) { return remove(keys[i]); });
}

Result<void> S3Target::commit(uint64_t number, Bytes record) {
  const Bucket::Destination place{.key = record_ + RecordFile{.number = number}.name(),
                                  .label = Id::random().hex(),
                                  .is_new = true};
  TRY(own_outcome(place, bucket_.put(place, record)));
  return {};
}

std::string S3Target::key_of(std::string_view path, uint32_t mode) const {
  return joined(prefix_, object_key(path, mode));
}

Result<void> S3Target::check_key(const std::string& key) {
  if (!is_utf8(key) || key.size() > kMaxKeyBytes) {
    return fail(Errc::invalid,
                "S3 takes only names in UTF-8, of up to {} bytes.\nRename it or remove it.",
                kMaxKeyBytes);
  }
  return {};
}

Result<std::optional<S3Object>> S3Target::find(const std::string& key) {
  auto object = bucket_.find(key);
  if (!object && object.error().code == Errc::not_found) {
    return {std::nullopt};
  }
  return {TRY(std::move(object))};
}

Result<bool> S3Target::has_any(const std::string& prefix) {
  bool is_found = false;
  const auto listed = bucket_.list(prefix, [&](const S3Object& object) -> Result<void> {
    is_found = !object.key.ends_with('/') && !object.key.starts_with(record_);
    return is_found ? Error() : Result<void>();
  });
  return listed || is_found ? Result(is_found) : listed.error();
}

// No object has a name that S3 refuses.
Result<void> S3Target::remove(const std::string& key) {
  const Result<void> gone = bucket_.remove(key);
  return gone || gone.error().code == Errc::name_too_long ? Result<void>() : gone;
}

// A request that is repeated after a lost reply finds its key taken, by its own object, or its
// upload gone.
Result<S3Object> S3Target::own_outcome(const Bucket::Destination& place, Result<S3Object> outcome) {
  if (outcome ||
      (outcome.error().code != Errc::conflict && outcome.error().code != Errc::not_found)) {
    return outcome;
  }
  const auto there = TRY(find(place.key));
  if (there && there->label == place.label) {
    return *there;
  }
  if (there && there->label.empty()) {
    return fail(Errc::conflict, "someone else has just put an object there");
  }
  return outcome.error().code == Errc::conflict
             ? fail(Errc::conflict, "another drainer has been at work there")
             : outcome.error();
}

Result<void> S3Target::set_aside(const S3Object& object, const std::string& path, uint32_t mode) {
  const std::string aside = path_when_replaced(path, fingerprint_of(found_of(object, mode)));
  warn_of_foreign_file(path, aside);
  TRY(bucket_.copy(object, key_of(aside, mode)));
  return {};
}

Result<void> S3Target::check_no_record(Deadline& checked,
                                       const std::function<bool(const RecordFile&)>& is_rival) {
  if (Clock::now() - checked > kListingTrustedFor) {
    const Deadline asked = Clock::now();
    const std::vector<RecordFile> files = TRY(list_record());
    if (std::ranges::any_of(files, is_rival)) {
      return fail(Errc::conflict, "another drainer has been at work there");
    }
    checked = asked;
  }
  return {};
}

Result<std::unique_ptr<Target>> open_s3_target(const scratch::VolumeData& volume, Duration patience,
                                               const CancelToken& cancel_token,
                                               Progress& progress) {
  return {std::make_unique<S3Target>(TRY(S3Settings::find(volume.endpoint)),
                                     TRY(S3Address::parse(volume.target)), patience, cancel_token,
                                     progress)};
}

}  // namespace stokefs::drain
