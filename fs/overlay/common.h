// The terms of an overlay, which is what `mount --writable` shows. The dataset is the *lower*
// layer, and a volume is the *upper* one. A *node* is an inode number as the kernel knows it.
// docs/architecture.md explains the design, and docs/formats.md what the volume holds.
//
// All parts belong to the cluster's loop, and go together once it has stopped. A callback may run
// inside the call.
#pragma once

#include "client/volume/file_system.h"
#include "core/hash.h"
#include "fs/dataset/dataset_tree.h"

namespace stokefs::overlay {

using Found = DatasetTree::Found;
using scratch::InodeData;

constexpr uint64_t kUpperBit = 1ULL << 62U;

constexpr bool is_upper(uint64_t node) {
  return (node & kUpperBit) != 0;
}
constexpr uint64_t node_of(uint64_t volume_inode) {
  return volume_inode | kUpperBit;
}
constexpr uint64_t volume_inode_of(uint64_t upper_node) {
  return upper_node & ~kUpperBit;
}

// A lower directory has one node under NAME and another under NAME@N. This is the first.
inline uint64_t plain_node(uint64_t lower_node) {
  const Inode inode = Inode::from(lower_node);
  return Inode{.slot = inode.slot, .position = inode.position}.number();
}

inline uint64_t lock_only_inode(const Id& scope, uint64_t number) {
  return scratch::kLockOnlyBit | Hasher().add(scope).add(number).result().low;
}

template <class Next, class Value>
void call_with(const Next& next, const Result<Value>& success) {
  if constexpr (std::is_void_v<Value>) {
    next();
  } else {
    next(*success);
  }
}

// Gives a failure to `done`, and a value to `next`.
template <class T, class Next>
auto then(const Callback<T>& done, Next next) {
  return [done, next = std::move(next)]<class Value>(const Result<Value>& outcome) {
    if (!outcome) {
      done(outcome.error());
    } else {
      call_with(next, outcome);
    }
  };
}

// An inode whose number is 0 stands for one that does not exist.
inline Callback<InodeData> or_absent(const Callback<InodeData>& done) {
  return [done](const Result<InodeData>& inode) {
    done(!inode && inode.error().code == Errc::not_found ? InodeData() : inode);
  };
}

inline Buffer joined(const std::vector<Buffer>& parts) {
  std::string bytes;
  for (const Buffer& part : parts) {
    bytes += text_of(part.bytes());
  }
  return Buffer::copy_of(bytes_of(bytes));
}

// Who asks for a change that may have to wait for a file's copy.
struct Caller {
  pid_t thread = 0;
  std::function<bool()> is_waiting;
};

// Where a lower entry lies.
struct LowerPlace {
  Node entry;
  uint64_t parent = 0;  // A plain node. That of the mount's root for a dataset's top.
};

inline void find_place(OpenVersions& versions, uint64_t lower_node, Callback<LowerPlace> done) {
  versions.query<LowerPlace>(
      lower_node,
      [slot = Inode::from(lower_node).slot](IndexView& view,
                                            const Node& entry) -> Result<LowerPlace> {
        if (entry.position == 0) {
          return LowerPlace{entry, kRootInode};
        }
        return LowerPlace{entry,
                          Inode{.slot = slot, .position = TRY(view.parent_of(entry))}.number()};
      },
      std::move(done));
}

}  // namespace stokefs::overlay
