// Carries out the steps of a round that has been committed to S3.
#include "transfer/drain/s3_target.h"
#include "transfer/source/path.h"

namespace stokefs::drain {

class S3Target::Finisher {
 public:
  Finisher(S3Target& target, Record& record) : target_(target), record_(record) {}

  Result<void> run() {
    for (const std::string& key : record_.announced) {
      TRY(about(key, remove_announced(joined(target_.prefix_, key))));
    }
    TRY(remove_old(true));
    TRY(copy_into_place());
    return remove_old(false);
  }

 private:
  // One that has been stopped for long must not touch what later rounds have written.
  Result<void> check_unfinished(Deadline& checked) {
    return target_.check_no_record(checked, [this](const RecordFile& file) {
      return file.is_finished && file.number >= record_.header.number;
    });
  }

  Result<void> set_aside(const S3Object& object, const std::string& path, uint32_t mode) {
    Deadline never;
    TRY(check_unfinished(never));
    return target_.set_aside(object, path, mode);
  }

  // S3 may refuse the key itself, and only its answer to a removal says so.
  Result<void> remove_announced(const std::string& key) {
    const Result<S3Object> object = target_.bucket_.find(key);
    if (object && object->label.empty()) {
      return {};
    }
    if (!object && object.error().code == Errc::unavailable) {
      return object.error();
    }
    TRY(check_unfinished(checked_));
    return target_.remove(key);
  }

  Result<void> remove_old(bool is_in_the_way) {
    for (const StepData& step : record_.steps) {
      if (step.move == Move::remove && is_object(step.old_mode) &&
          step.is_in_the_way == is_in_the_way) {
        TRY(about(record_.entries[step.entry].path, remove(step)));
      }
    }
    return {};
  }

  Result<void> remove(const StepData& step) {
    const Entry& entry = record_.entries[step.entry];
    const std::string key = target_.key_of(entry.path, step.old_mode);
    const auto object = TRY(target_.find(key));
    if (!object) {
      return {};
    }
    if (record_.is_foreign(step.entry, found_of(*object, step.old_mode))) {
      if (entry.presence != Presence::present) {
        return {};
      }
      TRY(set_aside(*object, entry.path, step.old_mode));
    }
    TRY(check_unfinished(checked_));
    return target_.remove(key);
  }

  // Large ones go side by side, but a small one waits for all before it.
  Result<void> copy_into_place() {
    CancelToken failure;
    TaskGroup tasks(failure, kCopiers);
    for (const StepData& step : record_.steps) {
      if (step.move != Move::place) {
        continue;
      }
      const Entry& entry = record_.entries[step.entry];
      const TaskGroup::Task task = [&] { return about(entry.path, place(step)); };
      if (entry.size > kMaxWholeBytes) {
        tasks.submit(task);
      } else {
        TRY(tasks.finish());
        TRY(task());
      }
    }
    return tasks.finish();
  }

  Result<void> place(const StepData& step) {
    Entry& entry = record_.entries[step.entry];
    const S3Object staged{
        .key = target_.record_ + step.staged, .size = entry.size, .label = entry.content.hex()};
    const std::string key = target_.key_of(entry.path, entry.mode);
    const auto old = TRY(target_.find(key));
    if (old && old->label != staged.label &&
        record_.is_foreign(step.entry, found_of(*old, entry.mode))) {
      TRY(set_aside(*old, entry.path, entry.mode));
    }
    const S3Object placed = TRY(target_.bucket_.copy(staged, key));
    entry.fingerprint = fingerprint_of(found_of(placed, entry.mode));
    return {};
  }

  S3Target& target_;
  Record& record_;
  Deadline checked_;
};

Result<void> S3Target::finish(Record& record) {
  return Finisher(*this, record).run();
}

}  // namespace stokefs::drain
