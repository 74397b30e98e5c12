// What a volume's drain has yet to do: which names have changed, and which files are still being
// written. All of it does nothing in a volume that does not drain.
//
// The drain takes a file as it was at its last close or fsync. close() is answered by a flush, of
// which a file can have many. Only later does the kernel tell the mount that one was the last. So a
// flush takes its place in the order at once, and the file is closed when its writer confirms that.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

constexpr size_t kChangesPerPage = 512;

class Changes {
 public:
  enum class Writing : uint8_t { creates, appends, other };

  explicit Changes(Transaction& txn) : txn_(txn) {}

  // `inode` is what the name now stands for, or null.
  Result<void> note_name(uint64_t parent, std::string_view name, const InodeData* inode,
                         bool was_absent = false);

  // Before note_name, for the inode that leaves the name. Says whether it may become a stand-in.
  Result<bool> note_departure(uint64_t parent, std::string_view name, uint64_t inode,
                              bool is_last_link);

  // For a directory and name that have lost their stand-in. A name that came and went between two
  // rounds needs no record.
  Result<void> forget_if_unseen(const std::string& place);

  Result<void> note_attributes(const InodeData& inode);

  // For the folder itself, whose time alone does not count as undrained.
  Result<void> note_folder(uint64_t number, bool counts);

  // Forgets those that are `gone` among a page of the changes that `view` has. Gives where to go
  // on, or nothing at the end.
  Result<std::string> forget_page(const Transaction& view, const std::string& after,
                                  const std::function<bool(const ChangeData&)>& is_gone);

  [[nodiscard]] Result<std::optional<UnclosedData>> unclosed(uint64_t inode) const;

  // Before the transaction's session changes a file's content. Gives the version to keep.
  Result<uint64_t> begin_writing(const InodeData& inode, Writing how = Writing::other);
  Result<void> forget_writing(InodeData& inode);

  // For a change that is whole in itself.
  Result<void> note_whole(InodeData& inode);

  Result<void> note_sync(InodeData& inode);
  Result<void> note_flush(const InodeData& inode);

  // What has become of the session's writing. is_awaited(stamp) says whether each round that has
  // seen a flush of that stamp will take the file if it is closed now.
  using IsAwaited = std::function<bool(uint64_t flushed)>;
  Result<void> part(uint64_t number, Parting parting, const IsAwaited& is_awaited);

  static bool are_kept(const VolumeData& volume) {
    return !volume.target.empty() && !volume.is_restoring;
  }
  [[nodiscard]] bool are_kept() const { return are_kept(txn_.volume); }

 private:
  enum class Noting : uint8_t { always, unless_noted, unacknowledged };

  Result<void> note_all_names(const InodeData& inode, Noting noting = Noting::always);
  // Whether the name is new, and no round has seen it.
  [[nodiscard]] bool is_unseen(const ChangeData& change) const;
  void forget(const std::string& key, const ChangeData& change);
  void store(const std::string& key, const ChangeData& change);
  void store(uint64_t inode, const UnclosedData& file);
  void add_writer(UnclosedData& file);
  [[nodiscard]] Result<bool> has_only_grown(const InodeData& inode, const UnclosedData& file) const;
  Result<void> keep_as_it_is(InodeData& inode, UnclosedData& file);

  Transaction& txn_;
};

// Whether all that its writers have yet to do is to confirm their flushes.
bool is_closing(const UnclosedData& file);
uint64_t last_flush(const UnclosedData& file);

}  // namespace stokefs::scratch
