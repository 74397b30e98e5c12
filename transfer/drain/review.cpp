#include "transfer/drain/target.h"

namespace stokefs::drain {
namespace {

constexpr uint64_t kFingerprintOfNoFile = 2;  // The others are odd.

Result<void> add_holes(scratch::BlockingVolume& client, Entry& entry) {
  uint64_t data_end = 0;
  for (uint64_t at = 0; at < entry.size;) {
    const scratch::MapData map = TRY(client.ask(
        scratch::kMap,
        {.inode = entry.inode, .offset = at, .length = entry.size - at, .in_round = true}));
    for (const scratch::ExtentData& extent : map.extents) {
      if (extent.offset > data_end) {
        entry.holes.insert(entry.holes.end(), {data_end, extent.offset});
      }
      data_end = scratch::end_of(extent);
    }
    if (map.end <= std::exchange(at, map.end)) {
      return fail(Errc::damaged, "the metadata service sent a malformed map");
    }
  }
  if (data_end < entry.size) {
    entry.holes.insert(entry.holes.end(), {data_end, entry.size});
  }
  return {};
}

class Reviewer {
 public:
  Reviewer(const Context& context, RoundPlan& plan, const std::set<std::string>& announced,
           int64_t disowned_unix_s)
      : context_(context),
        plan_(plan),
        entries_(plan.record.entries),
        expendable_(plan.record.expendable),
        announced_(announced),
        disowned_unix_s_(disowned_unix_s) {}

  Result<void> run() {
    expendable_.resize(entries_.size());
    TRY(in_parallel(plan_.with_xattrs.size(), failure_, [this](size_t i) -> Result<void> {
      Entry& entry = entries_[plan_.with_xattrs[i]];
      entry.xattrs = TRY(context_.client.ask(scratch::kGetXattrs, {.inode = entry.inode})).xattrs;
      return {};
    }));
    TRY(in_parallel(plan_.with_holes.size(), failure_, [this](size_t i) {
      return add_holes(context_.client, entries_[plan_.with_holes[i]]);
    }));
    TRY(in_parallel(plan_.copies.size(), failure_, [this](size_t i) {
      return about(entries_[plan_.copies[i].entry].path, review(plan_.copies[i]));
    }));

    std::vector<StepData>& steps = plan_.record.steps;
    std::vector<uint8_t> is_needed(steps.size());
    TRY(in_parallel(steps.size(), failure_, [&](size_t i) -> Result<void> {
      is_needed[i] = TRY(may_do(steps[i])) ? 1 : 0;
      return {};
    }));
    std::erase_if(steps,
                  [&](const StepData& step) { return is_needed[&step - steps.data()] == 0; });
    return {};
  }

 private:
  Result<void> review(Copy& copy) {
    const Entry& entry = entries_[copy.entry];
    TRY(context_.client.cancel_token().check());
    if (!copy.is_free && is_object(entry.mode)) {
      TRY(review_place(copy));
    }
    if (is_object(copy.old_mode) && (copy.old_mode & S_IFMT) != (entry.mode & S_IFMT)) {
      TRY(find_as_drained(copy.entry, copy.old_mode));
    }
    return {};
  }

  Result<void> review_place(Copy& copy) {
    const Entry& entry = entries_[copy.entry];
    const auto found = TRY(context_.target.look(entry.path, entry.mode));
    expendable_[copy.entry] = found ? fingerprint_of(*found) : 0;
    copy.is_free = !found || announced_.contains(object_key(entry.path, entry.mode));
    if (!found || copy.is_free || !is_object(found->facts.mode)) {
      return {};
    }
    if (!may_overwrite(entry, *found)) {
      const std::string aside = path_when_replaced(entry.path, fingerprint_of(*found));
      const std::scoped_lock lock(mutex_);
      plan_.set_aside.push_back({entry.path, aside, found->facts.mode});
      context_.target.warn_of_foreign_file(entry.path, aside);
    }
    return {};
  }

  [[nodiscard]] bool may_overwrite(const Entry& entry, const Found& found) const {
    const auto old = plan_.old.find(entry.path);
    const bool is_of_old_format = old != plan_.old.end() && is_of_format_4(old->second);
    if (old != plan_.old.end() && !is_of_old_format && is_as_drained(old->second, found)) {
      return true;
    }
    const bool is_newer = entry.mtime < scratch::Time(found.facts.mtime_s, found.facts.mtime_ns);
    const bool is_disowned =
        old == plan_.old.end() && disowned_unix_s_ != 0 && found.facts.mtime_s <= disowned_unix_s_;
    return !is_newer && (is_of_old_format || is_disowned);
  }

  // Nothing unless the target has the volume's old file at the entry's path, which is then
  // expendable.
  Result<std::optional<Found>> find_as_drained(size_t entry, uint32_t old_mode) {
    const Entry& old = plan_.old.at(entries_[entry].path);
    const auto found = TRY(context_.target.look(old.path, old_mode));
    if (!found || !is_as_drained(old, *found)) {
      return {std::nullopt};
    }
    expendable_[entry] = fingerprint_of(*found);
    return found;
  }

  Result<bool> may_do(const StepData& step) {
    Entry& entry = entries_[step.entry];
    const auto old = plan_.old.find(entry.path);
    TRY(context_.client.cancel_token().check());
    if (!is_object(step.old_mode) || old == plan_.old.end()) {
      return true;
    }
    const auto found = TRY(find_as_drained(step.entry, step.old_mode));
    if (!found) {
      return false;
    }
    if (step.move == Move::set_attributes && is_of_format_4(old->second) &&
        (found->facts.size != entry.size || found->facts.mtime_s > entry.mtime.s())) {
      entry.fingerprint = kFingerprintOfNoFile;
      return false;
    }
    // Its other names at the target may be of files that keep their times.
    return step.move == Move::remove || !found->facts.is(Facts::linked) ||
           fingerprint_of(*found) == fingerprint_of({.facts = {.size = entry.size,
                                                               .mtime_s = entry.mtime.s(),
                                                               .mtime_ns = entry.mtime.ns()}});
  }

  const Context& context_;
  RoundPlan& plan_;
  std::vector<Entry>& entries_;
  std::vector<uint64_t>& expendable_;
  const std::set<std::string>& announced_;
  int64_t disowned_unix_s_;
  CancelToken failure_;
  std::mutex mutex_;
};

}  // namespace

Result<void> review_plan(const Context& context, RoundPlan& plan,
                         const std::set<std::string>& announced, int64_t disowned_unix_s) {
  return Reviewer(context, plan, announced, disowned_unix_s).run();
}

}  // namespace stokefs::drain
