// Makes a blob of bytes as they come, sealing each block while it is still in the CPU's cache.
#pragma once

#include "meta/protocol/volume_protocol.h"
#include "store/protocol/blob.h"

namespace stokefs::scratch {

class BlobBuilder {
 public:
  // Adds bytes that belong at an offset of a file. There must be room.
  void add(uint64_t offset, Bytes bytes);

  [[nodiscard]] const Id& id() const { return id_; }
  [[nodiscard]] uint32_t length() const { return length_; }
  [[nodiscard]] const std::vector<ExtentData>& extents() const { return extents_; }
  [[nodiscard]] uint64_t memory_bytes() const;

  // Only when it is full.
  void rename(const Id& id);

  // Once, after the last bytes.
  std::vector<Buffer> seal();

  // Until they are dropped.
  [[nodiscard]] Buffer copy_of(const ExtentData& extent) const;
  void drop_bytes() { chunks_.clear(); }

 private:
  [[nodiscard]] MutableBytes block(size_t number) const;
  void seal_block(size_t number);

  Id id_ = Id::random();
  uint32_t length_ = 0;
  std::vector<ExtentData> extents_;
  std::vector<Buffer> chunks_;
};

}  // namespace stokefs::scratch
