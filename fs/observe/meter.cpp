#include "fs/observe/meter.h"

#include <linux/fuse.h>

namespace stokefs {
namespace {

std::optional<RequestKind> kind_of(uint32_t opcode) {
  switch (opcode) {
    case FUSE_READ:
      return RequestKind::read;
    case FUSE_WRITE:
      return RequestKind::write;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_FLUSH:
    case FUSE_SETLK:
      return RequestKind::sync;
    case FUSE_SETLKW:  // It waits for another process.
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
    case FUSE_IOCTL:
      return std::nullopt;
    default:
      return RequestKind::metadata;
  }
}

}  // namespace

std::optional<Meter::Request> Meter::begin(Bytes message) {
  const auto header = load<fuse_in_header>(message);
  const auto kind = kind_of(header.opcode);
  if (!kind) {
    return std::nullopt;
  }
  Request request{.kind = *kind, .began = Clock::now(), .inode = header.nodeid, .uid = header.uid};
  settle(request.began);
  ++waiting_.at(static_cast<size_t>(*kind));
  if (*kind <= RequestKind::write && message.size() >= sizeof(header) + sizeof(fuse_read_in)) {
    const auto range = load<fuse_read_in>(message.subspan(sizeof(header)));  // A write's is alike.
    request.bytes = range.size;
    if (*kind == RequestKind::read) {
      note_order(request.inode, range.offset, range.size);
    }
  }
  return request;
}

void Meter::note_order(uint64_t inode, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
  const auto hash = [inode](uint64_t at) { return ((inode * kMixer) ^ at) * kMixer; };
  const auto slot = [this](uint64_t of) -> uint64_t& { return read_ends_.at(of >> 54U); };
  if (offset == 0) {
    ++counts_.first_reads;
  } else if (slot(hash(offset)) == hash(offset)) {
    ++counts_.sequential_reads;
    slot(hash(offset)) = 0;
  }
  slot(hash(offset + bytes)) = hash(offset + bytes);
}

Duration Meter::end(const Request& request) {
  settle();
  const auto kind = static_cast<size_t>(request.kind);
  --waiting_.at(kind);
  const Duration took = settled_ - request.began;
  counts_.kinds.at(kind).microseconds.add((took + 500ns) / 1us);
  if (request.bytes > 0) {
    counts_.kinds.at(kind).bytes.add(request.bytes);
  }
  return took;
}

void Meter::settle(Deadline now) {
  const uint64_t passed = (now - std::exchange(settled_, now)) / 1ns;
  bool is_busy = false;
  for (size_t kind = 0; kind < waiting_.size(); ++kind) {
    is_busy |= waiting_.at(kind) > 0;
    counts_.kinds.at(kind).busy_ns += waiting_.at(kind) > 0 ? passed : 0;
  }
  counts_.busy_ns += is_busy ? passed : 0;
}

}  // namespace stokefs
