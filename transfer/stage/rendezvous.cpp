#include "transfer/stage/rendezvous.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"
#include "transfer/source/holes.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

constexpr size_t kPageBytesOfMembers = kMiB;
constexpr Duration kLeastPause = 50ms;
constexpr Duration kPausePerPart = 5ms;
constexpr Duration kNoticeAfter = 5s;
constexpr size_t kMaxPartsNamed = 10;

// Long enough for a part of an earlier attempt to be seen to have stopped.
constexpr Duration kDisagreementPatience = 2 * meta_rpc::kStageStoppedAfter;

}  // namespace

struct Rendezvous::Roll {
  Parts present;
  std::vector<std::string> absent;
  std::string dissenter;  // One of those that is there, and sees other sources.
};

std::vector<const ArchiveJob*> Rendezvous::own_archives() const {
  std::vector<const ArchiveJob*> archives;
  for (const ArchiveJob& archive : intake_.archives()) {
    archives.push_back(&archive);
  }
  if (lease_.upload().parts == 1) {
    return archives;
  }
  std::ranges::sort(archives, std::greater(),
                    [](auto* each) { return std::pair(each->file.facts.size, each->origin); });
  std::vector<uint64_t> loads(lease_.upload().parts);
  std::vector<const ArchiveJob*> own;
  for (const ArchiveJob* archive : archives) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += archive->file.facts.size + 1;
    if (lightest - loads.begin() == lease_.upload().part) {
      own.push_back(archive);
    }
  }
  return own;
}

// Each record has its whole path for a name, whether it is wanted for a directory's number, and for
// a file the hashes of its chunks.
Result<uint32_t> Rendezvous::put_members(const Ledger& ledger) {
  wire::MemberPageData page{.upload = lease_.upload().id};
  const auto put_page = [&](size_t least_bytes) -> Result<void> {
    if (page.members.size() >= least_bytes) {
      TRY(thread_.ask(meta_rpc::kPutMembers, page));
      page.members.clear();
      ++page.number;
    }
    return {};
  };
  const auto& directories = intake_.listing().directories();
  for (const Listing::Directory& directory : directories) {
    if (directory.is_listed && directory.facts.is(Facts::unpacked)) {
      Leaf{directory.is_wanted ? 1U : 0U, directory.facts, directory.path, "", directory.xattrs}
          .append_to(page.members);
      TRY(put_page(kPageBytesOfMembers));
    }
  }
  Sorter::Cursor cursor = TRY(intake_.listing().leaves());
  for (std::string_view record = TRY(cursor.next()); const auto leaf = Leaf::take(record);
       record = TRY(cursor.next())) {
    if (!leaf->facts.is(Facts::unpacked)) {
      continue;
    }
    const std::string path = std::string(directories[leaf->directory].path).append(leaf->name);
    std::string extra(leaf->extra);
    const FileChunks file{FileChunks::key_of(path), leaf->facts.stamp, leaf->facts.size};
    for (uint64_t number = 0; number < file.count(); ++number) {
      extra += text_of(memory_of(ledger.find(file.at(number)).value_or(Ledger::Place()).hash));
    }
    Leaf{1, leaf->facts, path, extra, leaf->xattrs, leaf->holes}.append_to(page.members);
    TRY(put_page(kPageBytesOfMembers));
  }
  TRY(put_page(1));
  return page.number;
}

Result<void> Rendezvous::take_members(const wire::UploadStateData& other, Ledger& ledger) {
  Error malformed = fail(Errc::damaged, "part {}'s list of members is malformed", other.part);
  for (uint32_t number = 0; number < other.pages; ++number) {
    const auto page =
        TRY(thread_.ask(meta_rpc::kGetMembers, {.upload = other.id, .number = number}));
    for (std::string_view rest = page.members; !rest.empty();) {
      const auto leaf = Leaf::take(rest);
      if (!leaf || !leaf->facts.is(Facts::unpacked) || !intake_.is_origin(leaf->facts.origin)) {
        return malformed;
      }
      Found found{TRY(clean_path(leaf->name)), leaf->facts, std::string(leaf->extra),
                  std::string(leaf->xattrs), std::string(leaf->holes)};
      const FileChunks file{FileChunks::key_of(found.path), found.facts.stamp, found.facts.size};
      if (file.size > 0 && std::exchange(found.extra, {}).size() != file.count() * sizeof(Id)) {
        return malformed;
      }
      for (uint64_t chunk = 0; chunk < file.count(); ++chunk) {
        if (is_hole(found.holes, chunk)) {
          continue;
        }
        ChunkNote note = file.at(chunk);
        note.hash = load<Id>(bytes_of(leaf->extra).subspan(chunk * sizeof(Id)));
        ledger.claim_by_hash(note);  // If it is not there, writing the index says so.
      }
      TRY(intake_.add(found,
                      leaf->directory == 1 ? Selection::Choice::taken : Selection::Choice::passed));
    }
  }
  return {};
}

Result<std::optional<wire::VersionInfoData>> Rendezvous::publication() {
  const SharedCatalog catalog = TRY(thread_.catalog());
  std::optional<wire::VersionInfoData> found;
  for (const wire::VersionInfoData& version : catalog->versions) {
    if (version.name == lease_.upload().name && version.source_state == intake_.state() &&
        (before_ == nullptr ||
         (version.number >= before_->number && version.confirmed_by != before_->confirmed_by))) {
      found = version;
    }
  }
  return found;
}

Rendezvous::Roll Rendezvous::call_roll(const wire::UploadsData& uploads) {
  const wire::UploadData& own = lease_.upload();
  std::vector<const wire::UploadStateData*> present(own.parts);
  std::vector<const wire::UploadStateData*> dissenting(own.parts);
  for (const wire::UploadStateData& other : uploads.uploads) {
    if (other.parts != own.parts || other.part >= own.parts) {
      continue;
    }
    const bool runs = meta_rpc::is_running(other);
    const bool dissents = other.source_state != intake_.state() && !other.source_state.empty();
    // One that has given up on this part still explains why this one will.
    if (dissents && (runs || (other.is_parked && dissenters_.contains(other.id)))) {
      dissenting[other.part] = &other;
      dissenters_.insert(other.id);
    } else if (runs && (present[other.part] == nullptr || other.is_done)) {
      present[other.part] = &other;
    }
  }
  Roll roll;
  for (uint32_t part = 0; part < own.parts; ++part) {
    if (part != own.part && present[part] == nullptr) {
      roll.absent.push_back(fmt::format("{}/{}", part, own.parts));
      if (dissenting[part] != nullptr) {
        roll.dissenter = fmt::format("part {} on {}", roll.absent.back(), dissenting[part]->host);
      }
    } else if (part != own.part) {
      roll.present.push_back(*present[part]);
    }
  }
  if (roll.absent.size() > kMaxPartsNamed) {
    roll.absent[kMaxPartsNamed] = fmt::format("{} more", roll.absent.size() - kMaxPartsNamed);
    roll.absent.resize(kMaxPartsNamed + 1);
  }
  return roll;
}

// A part without --evict tells no need, and is waited for until it has sent its share.
Result<uint64_t> Rendezvous::add_up_needs(uint64_t stored_bytes) {
  const wire::UploadData& own = lease_.upload();
  const auto has_told = [](const wire::UploadStateData& other) {
    return other.needed_bytes || other.is_done;
  };
  if (own.part != 0) {
    lease_.report({.source_state = intake_.state(), .needed_bytes = stored_bytes});
    TRY(await([&](const Parts& others) {
      return !others.empty() && others.front().part == 0 && has_told(others.front());
    }));
    // The room has been made, should the first part begin again.
    lease_.report({.source_state = intake_.state(), .needed_bytes = 0});
    return 0;
  }
  const Meeting meeting = TRY(await([&](const Parts& others) {
    return others.size() == own.parts - 1 && std::ranges::all_of(others, has_told);
  }));
  for (const wire::UploadStateData& other : meeting.others) {
    stored_bytes += other.needed_bytes.value_or(0);
  }
  return meeting.published ? 0 : stored_bytes;
}

Result<Rendezvous::Meeting> Rendezvous::meet(const Ledger& ledger) {
  const wire::UploadData& own = lease_.upload();
  const uint32_t pages = own.part == 0 ? 0 : TRY(put_members(ledger));
  lease_.report({.source_state = intake_.state(), .is_done = true, .pages = pages});
  return await([&](const Parts& others) {
    return own.part == 0 && others.size() == own.parts - 1 &&
           std::ranges::all_of(others, &wire::UploadStateData::is_done);
  });
}

Result<Rendezvous::Meeting> Rendezvous::await(const std::function<bool(const Parts&)>& ready) {
  const wire::UploadData& own = lease_.upload();
  const Duration timeout = intake_.options().timeout;
  Deadline all_present = Clock::now();
  Deadline all_agreed = all_present;
  for (bool has_told = false;;) {
    if (auto published = TRY(publication())) {
      return Meeting{.published = std::move(published)};
    }
    Roll roll = call_roll(TRY(thread_.ask(meta_rpc::kListUploads, {.name = own.name})));
    if (ready(roll.present)) {
      return Meeting{.others = std::move(roll.present)};
    }
    const Deadline now = Clock::now();
    all_present = roll.absent.empty() ? now : all_present;
    all_agreed = roll.dissenter.empty() ? now : all_agreed;
    if (!roll.dissenter.empty() &&
        now - all_agreed >= std::min(timeout / 2, kDisagreementPatience)) {
      return fail(
          Errc::interrupted,
          "{} does not see the same files or options as this one.\n"
          "Run every part again, with the same command, once nothing writes to the sources.",
          roll.dissenter);
    }
    if (now - all_present >= timeout) {
      return fail(Errc::interrupted,
                  "it waited {} for part {}, which has not started or has stopped.\n"
                  "Run all {} parts at once, or raise --timeout.",
                  format_duration(timeout), fmt::join(roll.absent, ", "), own.parts);
    }
    if (now - all_present >= kNoticeAfter && !std::exchange(has_told, true)) {
      context_.warn(fmt::format("waiting for part {}", fmt::join(roll.absent, ", ")));
    }
    TRY(context_.cancel_token().pause(kLeastPause + (own.parts * kPausePerPart)));
  }
}

}  // namespace stokefs
