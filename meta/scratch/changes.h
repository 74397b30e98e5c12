// What a volume's drain has yet to do: which names have changed, and which files are still being
// written. All of it does nothing in a volume that does not drain.
//
// close() is answered by a flush, of which a file can have many. Only later does the kernel tell
// the mount that one was the last. So a flush takes its place in the order at once, and the file is
// closed when its writer confirms that.
#pragma once

#include "meta/scratch/draft.h"

namespace stokefs::scratch {

class Changes {
 public:
  explicit Changes(Draft& draft) : draft_(draft) {}

  // `inode` is what the name now stands for, or null.
  Result<void> note_name(uint64_t parent, std::string_view name, const InodeData* inode,
                         bool was_absent = false);
  Result<void> note_all_names(const InodeData& inode, bool unless_noted = false);
  void forget(const std::string& key, const ChangeData& change);

  [[nodiscard]] Result<std::optional<UnclosedData>> unclosed(uint64_t inode) const;

  // Before the draft's session changes a file's content. Gives the version that is to be kept.
  Result<uint64_t> begin_writing(const InodeData& inode, bool is_new = false);

  // For a change that is whole in itself.
  Result<void> note_whole(InodeData& inode);

  Result<void> note_flush(const InodeData& inode);

  // What has become of the session's writing. `is_awaited` says that the round under way will take
  // the file if it is closed now. Gives whether it is.
  Result<bool> part(uint64_t number, Parting parting, bool is_awaited);

  [[nodiscard]] bool are_kept() const {
    return !draft_.volume.target.empty() && !draft_.volume.is_restoring;
  }

 private:
  Draft& draft_;
};

// Whether all that its writers have yet to do is to confirm their flushes.
bool is_closing(const UnclosedData& file);
uint64_t last_flush(const UnclosedData& file);

}  // namespace stokefs::scratch
