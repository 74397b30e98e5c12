#include "meta/server/leases.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr Duration kSupersededAfter = 2 * meta_rpc::kStageStoppedAfter;
constexpr size_t kMaxReasonBytes = 8 * kKiB;

}  // namespace

void Leases::add(const wire::UploadData& upload, bool is_inherited) {
  open_[upload.id] = {
      .upload = upload, .lapses = Clock::now() + lease_, .is_inherited = is_inherited};
}

Result<Leases::Open*> Leases::renew(const Id& upload) {
  const auto found = open_.find(upload);
  if (found == open_.end()) {
    return fail(Errc::stale,
                "the metadata service gave it up: it heard nothing of it for too long, or has been "
                "restored from a backup.\n"
                "Run the command again.");
  }
  Open& open = found->second;
  if (!open.trouble.empty()) {
    return Error{Errc::conflict, open.trouble};
  }
  open.heard = Clock::now();
  open.lapses = open.heard + lease_;
  open.is_inherited = false;
  return &open;
}

void Leases::park(const Id& upload) {
  if (const auto found = open_.find(upload); found != open_.end()) {
    found->second.is_parked = true;
  }
}

void Leases::fail_other_parts(const Id& upload, std::string_view reason) {
  const auto found = open_.find(upload);
  if (found == open_.end() || found->second.upload.parts < 2 || !found->second.trouble.empty()) {
    return;
  }
  const Open& failed = found->second;
  for (auto& [id, other] : open_) {
    const Id& ours = failed.report.source_state;
    const Id& theirs = other.report.source_state;
    if (other.upload.name == failed.upload.name && other.upload.parts == failed.upload.parts &&
        other.upload.part != failed.upload.part &&
        (ours == theirs || ours.empty() || theirs.empty())) {
      other.trouble =
          fmt::format("part {}/{} failed on {}: {}", failed.upload.part, failed.upload.parts,
                      failed.upload.host, reason.substr(0, kMaxReasonBytes));
    }
  }
}

void Leases::supersede(const wire::VersionInfoData& version) {
  for (auto& [id, open] : open_) {
    if (open.upload.name == version.name && open.upload.source_digest == version.source_digest) {
      open.lapses = std::min(open.lapses, open.heard + (open.is_parked ? 0s : kSupersededAfter));
    }
  }
}

std::vector<Id> Leases::lapsed(bool inherited_too) const {
  std::vector<Id> found;
  for (const auto& [id, open] : open_) {
    if (open.lapses <= Clock::now() && (inherited_too || !open.is_inherited)) {
      found.push_back(id);
    }
  }
  return found;
}

std::vector<Id> Leases::idle(bool inherited_too) const {
  std::vector<Id> found;
  for (const auto& [id, open] : open_) {
    if ((open.is_parked || Clock::now() - open.heard >= meta_rpc::kStageIdleAfter) &&
        (inherited_too || !open.is_inherited)) {
      found.push_back(id);
    }
  }
  std::ranges::sort(found, {}, [this](const Id& id) { return open_.at(id).heard; });
  return found;
}

wire::UploadsData Leases::list(std::string_view name) const {
  wire::UploadsData listed;
  for (const auto& [id, open] : open_) {
    const bool is_over = open.is_parked && open.lapses <= Clock::now();
    if (!is_over && (name.empty() || open.upload.name == name)) {
      listed.uploads.push_back(
          {.id = id,
           .name = open.upload.name,
           .source = open.upload.source,
           .host = open.upload.host,
           .repack = open.upload.repack,
           .part = open.upload.part,
           .parts = open.upload.parts,
           .source_state = open.report.source_state,
           .is_done = open.report.is_done,
           .pages = open.report.pages,
           .silent_ms = static_cast<uint64_t>((Clock::now() - open.heard) / 1ms),
           .is_parked = open.is_parked,
           .needed_bytes = open.report.needed_bytes});
    }
  }
  return listed;
}

}  // namespace stokefs
