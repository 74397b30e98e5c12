#include "transfer/drain/reconcile.h"

#include <algorithm>

#include "core/text.h"
#include "transfer/drain/audit.h"
#include "transfer/drain/mirrors.h"
#include "transfer/drain/restore.h"

namespace stokefs::drain {
namespace {

Error divergence(const scratch::VolumeData& volume, std::string_view cause) {
  return fail(Errc::diverged,
              "the volume and its target have both changed: {1}. Neither has been touched.\n"
              "To go on from the target, copy out of the volume what you need, and run: stokefs "
              "scratch rm --force {0}\n"
              "To go on from the volume, move all that the target has elsewhere, {2} too, and run: "
              "stokefs drain {0}",
              volume.name, cause, kRecordFolderName);
}

Result<void> hear_of_own_round(const Context& context, const scratch::VolumeData& volume,
                               const HeaderData& head) {
  Entries entries = TRY(RecordLog(context.target).read_entries(head, volume.round));
  std::vector<Entry> news;
  for (auto& [path, entry] : entries) {
    if (entry.round == head.round) {
      news.push_back(std::move(entry));
    }
  }
  TRY(put_mirrors(context.client, std::move(news)));
  TRY(context.client.ask(scratch::kSetPosition, {.record = head.record, .round = head.round}));
  return {};
}

// What the volume has drained before, or a later state of it has, is no change of its own.
Result<void> begin_catching_up(const Context& context, const scratch::VolumeData& volume,
                               const HeaderData& head) {
  const auto own = std::ranges::find(head.authors, volume.id, &AuthorData::volume);
  while (true) {
    scratch::ForgetRequestData forget{.up_to = own == head.authors.end() ? 0 : own->stamp};
    do {
      forget.after = TRY(context.client.ask(scratch::kForgetChanges, forget)).text;
    } while (!forget.after.empty());
    const auto begun = context.client.ask(scratch::kBeginRestore, {});
    if (!begun && begun.error().code == Errc::diverged) {
      const AuthorData& last = head.authors.front();
      return divergence(
          volume, fmt::format("{} has drained there since this one last did, and {}",
                              last.volume == volume.id ? "a later state of this volume"
                                                       : "another volume named " + quote(last.name),
                              begun.error().message));
    }
    if (TRY(Result(begun)).holds) {
      return {};
    }
  }
}

Result<void> begin_new_record(const Context& context, const scratch::VolumeData& volume) {
  Audit audit = TRY(audit_files(context));
  if (!audit.changed.empty()) {
    return divergence(volume,
                      fmt::format("the record there is gone, and {} is not as it was drained",
                                  quote(audit.changed.front())));
  }
  context.progress.warn("the target has lost its record, which is written again");
  audit.missing.emplace_back();
  TRY(note_missing(context.client, audit.missing));
  TRY(context.client.ask(scratch::kSetPosition, {}));
  return {};
}

// For a volume that is in step with the record, and so knows all that it had.
Result<Reconciled> mend_record(const Context& context, Head head) {
  head.lacks_files = TRY(RecordLog(context.target).lacks_files(head.header));
  if (head.lacks_files) {
    context.progress.warn("the target has lost a part of its record, which is written again");
    TRY(context.client.ask(
        scratch::kSetPosition,
        {.record = head.header.record, .round = head.header.round, .compares_all = true}));
    TRY(note_missing(context.client, std::vector<std::string>{""}));
  }
  return Reconciled{std::move(head)};
}

}  // namespace

Standing standing_of(const scratch::VolumeData& volume, const HeaderData& head) {
  if (head.round == 0) {
    return volume.round == 0 || volume.overwrites ? Standing::in_step : Standing::no_record;
  }
  if (volume.round != 0 && (head.record != volume.record || head.round < volume.round)) {
    return Standing::unrelated;
  }
  const AuthorData& last = head.authors.front();
  if (head.round > volume.round && last.volume == volume.id && last.stamp <= volume.begun) {
    return Standing::unheard;
  }
  return head.changed <= volume.round ? Standing::in_step : Standing::behind;
}

Result<Reconciled> reconcile(const Context& context) {
  const Head head = TRY(RecordLog(context.target).recover());
  const scratch::VolumeData volume = TRY(context.client.ask(scratch::kDescribe, {}));
  if (!volume.is_restoring) {
    switch (standing_of(volume, head.header)) {
      case Standing::in_step:
        return volume.overwrites ? Reconciled{head} : mend_record(context, head);
      case Standing::unheard:
        TRY(hear_of_own_round(context, volume, head.header));
        return mend_record(context, head);
      case Standing::no_record:
        TRY(begin_new_record(context, volume));
        return Reconciled{head};
      case Standing::unrelated:
        return divergence(
            volume,
            "the record there lacks this volume's last round, so the target may be the older");
      case Standing::behind:
        TRY(begin_catching_up(context, volume, head.header));
        context.progress.warn(
            fmt::format("the volume {} is behind its target, and catches up", volume.name));
    }
  }
  return restore(context, volume);
}

}  // namespace stokefs::drain
