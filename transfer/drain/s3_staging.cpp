// Sends a round's objects to S3: to their own keys if those are free, and else into the record.
#include <algorithm>
#include <ranges>

#include "transfer/drain/s3_target.h"

namespace stokefs::drain {
namespace {

constexpr uint64_t kLeastPartBytes = 16 * kMiB;
constexpr uint64_t kMaxParts = 10000;

// A batch is fetched and sent side by side, and then appears.
constexpr size_t kObjectsPerBatch = 128;

}  // namespace

class S3Target::Stager {
 public:
  Stager(S3Target& target, const Transfer& transfer) : target_(target), transfer_(transfer) {}

  Result<void> run(RoundPlan& plan) {
    std::vector<Entry*> direct;
    std::vector<Entry*> staged;
    TRY(arrange(plan, direct, staged));
    std::set<std::string> announced = transfer_.announced;
    for (const Entry* entry : direct) {
      announced.insert(object_key(entry->path, entry->mode));
    }
    // Even with no new key, this keeps an earlier drainer from committing what is changed here.
    if (!direct.empty() || !plan.set_aside.empty()) {
      TRY(transfer_.announce({announced.begin(), announced.end()}));
    }
    for (const Copy& copy : plan.copies) {
      const Entry& entry = plan.record.entries[copy.entry];
      if (is_object(entry.mode)) {
        announced.erase(object_key(entry.path, entry.mode));
      }
    }
    plan.record.announced.assign(announced.begin(), announced.end());

    TRY(in_parallel(staged.size(), transfer_.failure,
                    [&](size_t i) { return about(staged[i]->path, write_staged(*staged[i])); }));
    if (Result<void> written = write_direct(direct); !written) {
      const Errc code = written.error().code;
      if (code == Errc::conflict || code == Errc::lapsed) {
        TRY(take_back(direct));
      }
      return written;
    }
    return in_parallel(plan.set_aside.size(), transfer_.failure, [&](size_t i) {
      return about(plan.set_aside[i].path, set_aside(plan.set_aside[i]));
    });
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

  [[nodiscard]] std::string staged_name(const Entry& entry) const {
    return fmt::format("staged/{}-{}", transfer_.after, entry.content.hex());
  }

  // A small file may vouch for those before it in its folder, so it waits if one of them does.
  Result<void> arrange(RoundPlan& plan, std::vector<Entry*>& direct,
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
      TRY(about(entry.path, check_key(target_.key_of(entry.path, entry.mode))));
      if (copy.is_free && !copy.replaces &&
          (entry.size > kMaxWholeBytes || !waiting_folders.contains(parent_of(entry.path)))) {
        direct.push_back(&entry);
        continue;
      }
      staged.push_back(&entry);
      steps.push_back({.move = Move::place, .entry = number, .staged = staged_name(entry)});
      std::string_view above = entry.path;
      while (!above.empty() && waiting_folders.insert(above = parent_of(above)).second) {
      }
    }
    plan.record.steps.insert(plan.record.steps.begin(), steps.begin(), steps.end());
    return {};
  }

  Result<void> send(Outgoing& object, const Entry& entry) {
    if (S_ISLNK(entry.mode)) {
      object.whole = Buffer::copy_of(bytes_of(entry.target));
      return {};
    }
    PieceReader content = transfer_.read(entry);
    if (entry.size <= kMaxWholeBytes) {
      object.whole = TRY(content.next(kMaxWholeBytes, false)).bytes;
      return {};
    }
    object.upload = TRY(target_.bucket_.begin_upload(object.place));
    const uint64_t part_bytes = round_up(divide_up(entry.size, kMaxParts), kLeastPartBytes);
    object.upload.etags.resize(divide_up(entry.size, part_bytes));
    std::mutex reading;
    return target_.parts_.run(object.upload.etags.size(), [&](size_t) -> Result<void> {
      std::unique_lock lock(reading);
      const PieceReader::Piece part = TRY(content.next(part_bytes, false));
      lock.unlock();
      return target_.bucket_.send_part(object.upload, part.offset / part_bytes, part.bytes.bytes());
    });
  }

  Result<void> publish(Outgoing& object, const Entry& entry) {
    const bool is_whole = object.upload.id.empty();
    const S3Object written = TRY(target_.own_outcome(
        object.place, is_whole ? target_.bucket_.put(object.place, object.whole.bytes())
                               : target_.bucket_.finish(object.upload)));
    object.upload.id.clear();
    object.written = written;
    if (written.size != entry.size) {
      return fail(Errc::damaged, "S3 has made an object of another size");
    }
    transfer_.on_written();
    return {};
  }

  // The object under a key that an earlier try has announced. Someone else's is set aside.
  Result<std::optional<S3Object>> find_announced(const Entry& entry) {
    if (!transfer_.announced.contains(object_key(entry.path, entry.mode))) {
      return {std::nullopt};
    }
    const auto object = TRY(target_.find(target_.key_of(entry.path, entry.mode)));
    if (object && object->label.empty()) {
      TRY(target_.set_aside(*object, entry.path, entry.mode));
    }
    return object;
  }

  Result<void> write_staged(const Entry& entry) {
    TRY(find_announced(entry));
    Outgoing object(target_);
    object.place = {.key = target_.record_ + staged_name(entry), .label = entry.content.hex()};
    if (entry.size > kMaxWholeBytes && TRY(target_.find(object.place.key))) {
      return {};  // From an earlier try.
    }
    TRY(send(object, entry));
    return publish(object, entry);
  }

  Result<void> prepare_direct(Outgoing& object, const Entry& entry) {
    object.place = {.key = target_.key_of(entry.path, entry.mode),
                    .label = entry.content.hex(),
                    .is_new = true};
    object.written = TRY(find_announced(entry));
    if (object.written && object.written->label == object.place.label) {
      return {};
    }
    if (std::exchange(object.written, std::nullopt)) {
      TRY(transfer_.check_lease());
      TRY(target_.remove(object.place.key));
    }
    return send(object, entry);
  }

  Result<void> write_batch(std::span<Entry* const> batch) {
    std::deque<Outgoing> objects;
    for (size_t i = 0; i < batch.size(); ++i) {
      objects.emplace_back(target_);
    }
    TRY(in_parallel(batch.size(), transfer_.failure, [&](size_t i) {
      return about(batch[i]->path, prepare_direct(objects[i], *batch[i]));
    }));
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!objects[i].written) {
        TRY(transfer_.check_lease());
        TRY(check_announced(announcement_checked_));
        TRY(about(batch[i]->path, publish(objects[i], *batch[i])));
      }
      batch[i]->fingerprint =
          fingerprint_of(found_of(objects[i].written.value_or(S3Object()), batch[i]->mode));
    }
    return {};
  }

  // Another pool's commit ends the announcement, and removes only the objects that it finds.
  Result<void> check_announced(Deadline& checked) {
    return target_.check_no_record(
        checked, [&](const RecordFile& file) { return file.number > transfer_.number; });
  }

  Result<void> write_direct(std::span<Entry* const> entries) {
    announcement_checked_ = Clock::now();
    for (std::span rest = entries; !rest.empty();
         rest = rest.subspan(std::min(rest.size(), kObjectsPerBatch))) {
      TRY(write_batch(rest.first(std::min(rest.size(), kObjectsPerBatch))));
    }
    Deadline never;
    return entries.empty() ? Result<void>() : check_announced(never);
  }

  // Else a restore would take them for someone's files. The volume's next drainer may be using
  // them, though, once the lease is lost; unless another volume has taken the target.
  Result<void> take_back(std::span<Entry* const> entries) {
    const bool is_overtaken = TRY(transfer_.is_overtaken());
    for (const Entry* entry : entries | std::views::reverse) {
      const std::string key = target_.key_of(entry->path, entry->mode);
      const auto object = entry->fingerprint == 0 ? std::nullopt : TRY(target_.find(key));
      if (object && object->label == entry->content.hex()) {
        if (!is_overtaken) {
          TRY(transfer_.check_lease());
        }
        TRY(target_.remove(key));
      }
    }
    return {};
  }

  Result<void> set_aside(const SetAside& old) {
    const auto object =
        is_object(old.mode) ? TRY(target_.find(target_.key_of(old.path, old.mode))) : std::nullopt;
    if (object) {
      TRY(target_.bucket_.copy(*object, target_.key_of(old.aside, old.mode)));
    }
    return {};
  }

  S3Target& target_;
  const Transfer& transfer_;
  Deadline announcement_checked_;
};

Result<void> S3Target::stage(RoundPlan& plan, const Transfer& transfer) {
  return Stager(*this, transfer).run(plan);
}

}  // namespace stokefs::drain
