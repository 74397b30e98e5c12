#include "client/segment_spill.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "core/checksum.h"
#include "core/log.h"
#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMostUnwrittenSegments = 64;
constexpr uint64_t kBlocksPerSpareBlock = 10;

}  // namespace

// On the writer's thread.
Result<void> SegmentSpill::write(File& file, uint64_t offset, Bytes segment, Bytes holders) const {
  if (!file.fd) {
    file.fd = TRY(make_temporary_file(directory_));
  }
  struct statfs disk{};
  fstatfs(file.fd.get(), &disk);
  if (disk.f_type == TMPFS_MAGIC || disk.f_bavail < disk.f_blocks / kBlocksPerSpareBlock) {
    return fail(Errc::no_space, "it is nearly full, or is itself in memory");
  }
  TRY(write_at(file.fd.get(), segment, offset));
  return write_at(file.fd.get(), holders, offset + segment.size());
}

void SegmentSpill::keep(const Id& version, const SharedSegment& segment) {
  std::shared_ptr<File>& file = files_[version];
  file = file ? file : std::make_shared<File>();
  if (file->is_closed || writer_.unfinished() >= kMostUnwrittenSegments ||
      !file->records.try_emplace(segment->number).second) {
    return;
  }
  wire::PlacementsData placements;
  for (const Holders& holders : segment->holders) {
    placements.blobs.push_back({.stores = *holders});
  }
  std::string holders = encode(placements);
  const Record record{file->size, static_cast<uint32_t>(segment->segment.size_bytes()),
                      static_cast<uint32_t>(holders.size()), crc32c(bytes_of(holders))};
  file->size += record.segment_bytes + record.holder_bytes;
  writer_.submit<void>(
      [this, file, record, segment, holders = std::move(holders)] {
        return write(*file, record.offset, segment->segment.bytes().bytes(), bytes_of(holders));
      },
      [this, file, record, number = segment->number](const Result<void>& written) {
        if (written) {
          file->records[number] = record;
        } else if (!std::exchange(file->is_closed, true)) {
          log::info("cannot keep more of an index in {}: {}", quote(directory_),
                    written.error().message);
        }
      });
}

void SegmentSpill::take(const Id& version, uint32_t number, const Callback<SharedSegment>& done) {
  const auto found = files_.find(version);
  const std::shared_ptr<File> file = found == files_.end() ? nullptr : found->second;
  const Record record = file && file->records.contains(number) ? file->records[number] : Record();
  if (record.segment_bytes == 0) {
    done(SharedSegment());
    return;
  }
  const Buffer bytes(record.segment_bytes + record.holder_bytes);
  const auto open = [=](int count) -> Result<SharedSegment> {
    const Bytes holders = bytes.bytes().last(record.holder_bytes);
    if (std::cmp_not_equal(count, bytes.size()) || crc32c(holders) != record.holder_crc) {
      return Error(Errc::damaged);
    }
    PlacedSegment placed{
        TRY(Segment::reopen(bytes.slice(0, record.segment_bytes), version, number)), number};
    auto placements = TRY(decode<wire::PlacementsData>(std::string(text_of(holders))));
    for (wire::PlacementData& placement : placements.blobs) {
      placed.holders.push_back(holders_of(std::move(placement.stores)));
    }
    return std::make_shared<const PlacedSegment>(std::move(placed));
  };
  loop_.read_file(file->fd.get(), bytes.bytes(), record.offset, lifetime_.guard([=](int count) {
    const Result<SharedSegment> segment = open(count);
    if (!segment) {
      file->records.erase(number);
    }
    done(segment);
  }));
}

}  // namespace stokefs
