// An S3 prefix as a target. S3 cannot rename, and a copy takes time. So an object whose key is free
// is announced and then written there at once; only the others are staged, and copied into place.
#include <flatbuffers/util.h>

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "transfer/drain/target.h"
#include "transfer/s3/bucket.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

// Objects up to this size may be markers, so they appear one after another, in order.
constexpr uint64_t kMaxWholeBytes = 1 * kMiB;
constexpr uint64_t kLeastPartBytes = 16 * kMiB;
constexpr uint64_t kMaxParts = 10000;
constexpr size_t kMaxKeyBytes = 1024;

// A batch is fetched and sent side by side, and then appears.
constexpr size_t kObjectsPerBatch = 128;

constexpr Duration kListingTrustedFor = 2s;

bool is_utf8(const std::string& text) {
  for (const char* rest = text.c_str(); *rest != '\0';) {
    if (flatbuffers::FromUTF8(&rest) < 0) {
      return false;
    }
  }
  return true;
}

Found found_of(const S3Object& object, uint32_t mode) {
  return {.facts = {.size = object.size,
                    .mtime_s = object.modified_unix_s,
                    .mode = mode,
                    .flags = Facts::object},
          .extra = object.etag};
}

class S3Target final : public Target {
 public:
  S3Target(const S3Settings& settings, const S3Address& address, Duration patience,
           const CancelToken& cancel_token)
      : prefix_(address.key),
        record_(joined(prefix_, kRecordFolderName) + "/"),
        bucket_(settings, address.bucket, patience, cancel_token),
        sweeper_(settings, address.bucket, 1s, never_) {}

  [[nodiscard]] bool is_directory() const override { return false; }
  Result<void> make() override { return {}; }

  Result<bool> is_empty() override { return !TRY(has_any(prefix_.empty() ? "" : prefix_ + "/")); }

  Result<std::optional<Found>> look(const std::string& path, uint32_t mode) override {
    TRY(check_key(key_of(path, mode)));
    const auto object = TRY(find(key_of(path, mode)));
    return object ? std::optional(found_of(*object, mode)) : std::nullopt;
  }

  Result<bool> has_folder(const std::string& path) override {
    return is_utf8(path) ? has_any(joined(prefix_, path) + "/") : false;
  }

  Result<std::vector<RecordFile>> list_record() override {
    std::vector<RecordFile> files;
    TRY(bucket_.list(record_ + std::string(kRecordFilePrefix), [&](const S3Object& object) {
      if (const auto file = RecordFile::parse(object.key.substr(record_.size()), object.size)) {
        files.push_back(*file);
      }
      return Result<void>();
    }));
    return files;
  }

  Result<void> read_record(const RecordFile& file, MutableBytes start) override {
    return start.empty()
               ? Result<void>()
               : bucket_.read({.key = record_ + file.name(), .size = file.bytes}, 0, start);
  }

  Result<void> write_finished_record(const RecordFile& file, Bytes bytes) override {
    TRY(bucket_.put({.key = record_ + file.name()}, bytes));
    return {};
  }

  Result<void> clear_away(std::span<const RecordFile> files, uint64_t round) override {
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

  Result<void> commit(uint64_t number, Bytes record) override {
    const Bucket::Destination place{.key = record_ + RecordFile{.number = number}.name(),
                                    .label = Id::random().hex(),
                                    .is_new = true};
    TRY(own_outcome(place, bucket_.put(place, record)));
    return {};
  }

  Result<void> stage(RoundPlan& plan, const Transfer& transfer) override {
    std::vector<Entry*> direct;
    std::vector<Entry*> staged;
    TRY(arrange(plan, transfer, direct, staged));
    std::set<std::string> announced = transfer.announced;
    for (const Entry* entry : direct) {
      announced.insert(object_key(entry->path, entry->mode));
    }
    // Even with no new key, this keeps an earlier drainer from committing what is changed here.
    if (!direct.empty() || !plan.set_aside.empty()) {
      TRY(transfer.announce({announced.begin(), announced.end()}));
    }
    for (const Copy& copy : plan.copies) {
      const Entry& entry = plan.record.entries[copy.entry];
      if (is_object(entry.mode)) {
        announced.erase(object_key(entry.path, entry.mode));
      }
    }
    plan.record.announced.assign(announced.begin(), announced.end());

    TRY(in_parallel(staged.size(), transfer.failure, [&](size_t i) {
      return about(staged[i]->path, write_staged(*staged[i], transfer));
    }));
    if (Result<void> written = write_direct(direct, transfer); !written) {
      const Errc code = written.error().code;
      if (code == Errc::conflict || code == Errc::lapsed) {
        TRY(take_back(direct, transfer));
      }
      return written;
    }
    return in_parallel(plan.set_aside.size(), transfer.failure, [&](size_t i) {
      return about(plan.set_aside[i].path, set_aside(plan.set_aside[i]));
    });
  }

  Result<void> finish(Record& record) override {
    Deadline checked;
    const auto remove_unless_finished = [&](const std::string& key) -> Result<void> {
      TRY(check_unfinished(record.header.number, checked));
      return about(key, remove(joined(prefix_, key)));
    };
    const auto remove_steps = [&](bool is_in_the_way) -> Result<void> {
      for (const StepData& step : record.steps) {
        if (step.move == Move::remove && is_object(step.old_mode) &&
            step.is_in_the_way == is_in_the_way) {
          TRY(remove_unless_finished(object_key(record.entries[step.entry].path, step.old_mode)));
        }
      }
      return {};
    };
    for (const std::string& key : record.announced) {
      TRY(remove_unless_finished(key));
    }
    TRY(remove_steps(true));
    TRY(copy_into_place(record));
    return remove_steps(false);
  }

 private:
  // An object that is on its way, and cannot be seen yet.
  struct Outgoing {
    explicit Outgoing(S3Target& owner) : target(owner) {}
    Outgoing(const Outgoing&) = delete;
    Outgoing& operator=(const Outgoing&) = delete;
    ~Outgoing() {  // NOLINT(bugprone-exception-escape): JSON is parsed with exceptions off.
      if (!upload.id.empty() && target.can_sweep_ && !target.sweeper_.abort(upload)) {
        target.can_sweep_ = false;
      }
    }

    S3Target& target;
    Bucket::Destination place;
    Buffer whole;
    Bucket::Upload upload;
    std::optional<S3Object> written;
  };

  [[nodiscard]] std::string key_of(std::string_view path, uint32_t mode) const {
    return joined(prefix_, object_key(path, mode));
  }

  static Result<void> check_key(const std::string& key) {
    if (!is_utf8(key) || key.size() > kMaxKeyBytes) {
      return fail(Errc::invalid,
                  "S3 takes only names in UTF-8, of up to {} bytes.\nRename it or remove it.",
                  kMaxKeyBytes);
    }
    return {};
  }

  Result<std::optional<S3Object>> find(const std::string& key) {
    auto object = bucket_.find(key);
    if (!object && object.error().code == Errc::not_found) {
      return {std::nullopt};
    }
    return {TRY(std::move(object))};
  }

  Result<bool> has_any(const std::string& prefix) {
    bool is_found = false;
    const auto listed = bucket_.list(prefix, [&](const S3Object& object) -> Result<void> {
      is_found = !object.key.ends_with('/') && !object.key.starts_with(record_);
      return is_found ? Error() : Result<void>();
    });
    return listed || is_found ? Result(is_found) : listed.error();
  }

  // No object has a name that S3 refuses.
  Result<void> remove(const std::string& key) {
    const Result<void> gone = bucket_.remove(key);
    return gone || gone.error().code == Errc::name_too_long ? Result<void>() : gone;
  }

  // A request that is repeated after a lost reply finds its key taken, by its own object, or its
  // upload gone.
  Result<S3Object> own_outcome(const Bucket::Destination& place, Result<S3Object> outcome) {
    if (outcome ||
        (outcome.error().code != Errc::conflict && outcome.error().code != Errc::not_found)) {
      return outcome;
    }
    if (const auto there = TRY(find(place.key)); there && there->label == place.label) {
      return *there;
    }
    return outcome.error().code == Errc::conflict
               ? fail(Errc::conflict, "another drainer has been at work there")
               : outcome.error();
  }

  static std::string staged_name(const Entry& entry, const Transfer& transfer) {
    return fmt::format("staged/{}-{}", transfer.after, entry.content.hex());
  }

  // A small file may vouch for those before it in its folder, so it waits if one of them does.
  Result<void> arrange(RoundPlan& plan, const Transfer& transfer, std::vector<Entry*>& direct,
                       std::vector<Entry*>& staged) const {
    std::vector<StepData> steps;
    std::set<std::string_view> waiting_folders;
    for (const Copy& copy : plan.copies) {
      Entry& entry = plan.record.entries[copy.entry];
      const auto number = static_cast<uint32_t>(copy.entry);
      if (is_object(copy.old_mode) && (copy.old_mode & S_IFMT) != (entry.mode & S_IFMT)) {
        steps.push_back({.move = Move::remove,
                         .entry = number,
                         .old_mode = copy.old_mode,
                         .is_in_the_way = true});
      }
      if (!is_object(entry.mode)) {
        continue;
      }
      TRY(about(entry.path, check_key(key_of(entry.path, entry.mode))));
      if (copy.is_free && !copy.replaces &&
          (entry.size > kMaxWholeBytes || !waiting_folders.contains(parent_of(entry.path)))) {
        direct.push_back(&entry);
        continue;
      }
      staged.push_back(&entry);
      steps.push_back(
          {.move = Move::place, .entry = number, .staged = staged_name(entry, transfer)});
      std::string_view above = entry.path;
      while (!above.empty() && waiting_folders.insert(above = parent_of(above)).second) {
      }
    }
    plan.record.steps.insert(plan.record.steps.begin(), steps.begin(), steps.end());
    return {};
  }

  Result<void> send(Outgoing& object, const Entry& entry, const Transfer& transfer) {
    if (S_ISLNK(entry.mode)) {
      object.whole = Buffer::copy_of(bytes_of(entry.target));
      return {};
    }
    PieceReader content = transfer.read(entry);
    if (entry.size <= kMaxWholeBytes) {
      object.whole = TRY(content.next(kMaxWholeBytes, false)).bytes;
      return {};
    }
    object.upload = TRY(bucket_.begin_upload(object.place));
    const uint64_t part_bytes = round_up(divide_up(entry.size, kMaxParts), kLeastPartBytes);
    object.upload.etags.resize(divide_up(entry.size, part_bytes));
    std::mutex reading;
    return parts_.run(object.upload.etags.size(), [&](size_t) -> Result<void> {
      std::unique_lock lock(reading);
      const PieceReader::Piece part = TRY(content.next(part_bytes, false));
      lock.unlock();
      return bucket_.send_part(object.upload, part.offset / part_bytes, part.bytes.bytes());
    });
  }

  Result<void> publish(Outgoing& object, const Entry& entry, const Transfer& transfer) {
    const bool is_whole = object.upload.id.empty();
    const S3Object written =
        TRY(own_outcome(object.place, is_whole ? bucket_.put(object.place, object.whole.bytes())
                                               : bucket_.finish(object.upload)));
    object.upload.id.clear();
    object.written = written;
    if (written.size != entry.size) {
      return fail(Errc::damaged, "S3 has made an object of another size");
    }
    transfer.on_written();
    return {};
  }

  Result<void> write_staged(const Entry& entry, const Transfer& transfer) {
    Outgoing object(*this);
    object.place = {.key = record_ + staged_name(entry, transfer), .label = entry.content.hex()};
    if (entry.size > kMaxWholeBytes && TRY(find(object.place.key))) {
      return {};  // From an earlier try.
    }
    TRY(send(object, entry, transfer));
    return publish(object, entry, transfer);
  }

  Result<void> prepare_direct(Outgoing& object, const Entry& entry, const Transfer& transfer) {
    object.place = {
        .key = key_of(entry.path, entry.mode), .label = entry.content.hex(), .is_new = true};
    if (transfer.announced.contains(object_key(entry.path, entry.mode))) {
      object.written = TRY(find(object.place.key));
    }
    if (object.written && object.written->label == object.place.label) {
      return {};
    }
    if (std::exchange(object.written, std::nullopt)) {
      TRY(transfer.check_lease());
      TRY(remove(object.place.key));
    }
    return send(object, entry, transfer);
  }

  Result<void> write_batch(std::span<Entry* const> batch, const Transfer& transfer) {
    std::deque<Outgoing> objects;
    for (size_t i = 0; i < batch.size(); ++i) {
      objects.emplace_back(*this);
    }
    TRY(in_parallel(batch.size(), transfer.failure, [&](size_t i) {
      return about(batch[i]->path, prepare_direct(objects[i], *batch[i], transfer));
    }));
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!objects[i].written) {
        TRY(transfer.check_lease());
        TRY(check_announced(transfer, announcement_checked_));
        TRY(about(batch[i]->path, publish(objects[i], *batch[i], transfer)));
      }
      batch[i]->fingerprint =
          fingerprint_of(found_of(objects[i].written.value_or(S3Object()), batch[i]->mode));
    }
    return {};
  }

  // Another pool's commit ends the announcement, and removes only the objects that it finds.
  Result<void> check_announced(const Transfer& transfer, Deadline& checked) {
    return check_no_record(checked,
                           [&](const RecordFile& file) { return file.number > transfer.number; });
  }

  Result<void> write_direct(std::span<Entry* const> entries, const Transfer& transfer) {
    announcement_checked_ = Clock::now();
    for (std::span rest = entries; !rest.empty();
         rest = rest.subspan(std::min(rest.size(), kObjectsPerBatch))) {
      TRY(write_batch(rest.first(std::min(rest.size(), kObjectsPerBatch)), transfer));
    }
    Deadline never;
    return entries.empty() ? Result<void>() : check_announced(transfer, never);
  }

  // Else a restore would take them for someone's files. The volume's next drainer may be using
  // them, though, once the lease is lost; unless another volume has taken the target.
  Result<void> take_back(std::span<Entry* const> entries, const Transfer& transfer) {
    const bool is_overtaken = TRY(transfer.is_overtaken());
    for (const Entry* entry : entries | std::views::reverse) {
      const std::string key = key_of(entry->path, entry->mode);
      const auto object = entry->fingerprint == 0 ? std::nullopt : TRY(find(key));
      if (object && object->label == entry->content.hex()) {
        if (!is_overtaken) {
          TRY(transfer.check_lease());
        }
        TRY(remove(key));
      }
    }
    return {};
  }

  Result<void> set_aside(const SetAside& old) {
    const auto object = is_object(old.mode) ? TRY(find(key_of(old.path, old.mode))) : std::nullopt;
    if (object) {
      TRY(bucket_.copy(*object, key_of(old.aside, old.mode)));
    }
    return {};
  }

  // One that has been stopped for long must not delete what later rounds have written.
  Result<void> check_unfinished(uint64_t number, Deadline& checked) {
    return check_no_record(
        checked, [&](const RecordFile& file) { return file.is_finished && file.number >= number; });
  }

  Result<void> check_no_record(Deadline& checked,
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

  // Large ones go side by side, but a small one waits for all before it.
  Result<void> copy_into_place(Record& record) {
    CancelToken failure;
    TaskGroup tasks(failure, kCopiers);
    for (const StepData& step : record.steps) {
      if (step.move != Move::place) {
        continue;
      }
      Entry& entry = record.entries[step.entry];
      const TaskGroup::Task place = [this, &step, &entry]() -> Result<void> {
        const auto placed = bucket_.copy({.key = record_ + step.staged, .size = entry.size},
                                         key_of(entry.path, entry.mode));
        if (!placed) {
          return about(entry.path, placed.error());
        }
        entry.fingerprint = fingerprint_of(found_of(*placed, entry.mode));
        return {};
      };
      if (entry.size > kMaxWholeBytes) {
        tasks.submit(place);
      } else {
        TRY(tasks.finish());
        TRY(place());
      }
    }
    return tasks.finish();
  }

  std::string prefix_;
  std::string record_;  // The prefix of its keys.
  Bucket bucket_;
  PartCopiers parts_;
  Deadline announcement_checked_;

  // For aborting uploads, which is worth a short try even after a stop signal.
  CancelToken never_;
  Bucket sweeper_;
  std::atomic<bool> can_sweep_ = true;
};

}  // namespace

Result<std::unique_ptr<Target>> open_s3_target(const scratch::VolumeData& volume, Duration patience,
                                               const CancelToken& cancel_token) {
  return {std::make_unique<S3Target>(TRY(S3Settings::find(volume.endpoint)),
                                     TRY(S3Address::parse(volume.target)), patience, cancel_token)};
}

}  // namespace stokefs::drain
