// Steps on a local tree that follow no symbolic link, since a volume's users choose where those
// lead. All of it blocks.
#pragma once

#include <sys/stat.h>

#include <set>

#include "core/file.h"
#include "meta/protocol/volume_protocol.h"

namespace stokefs::drain {

// Errc::not_found also if something else is in the way. The second gives nothing for that.
Result<Fd> open_folder(int root, std::string_view path);
Result<std::optional<Fd>> find_folder(int root, std::string_view path);

// Nothing if it is not there.
Result<std::optional<struct stat>> status_of(int folder, const std::string& name);
Result<scratch::Time> mtime_of(int folder);

// Goes from folder to folder. If it syncs, the changes in one are durable before it gives the next.
class FolderCursor {
 public:
  enum class Syncing : uint8_t { no, yes };

  FolderCursor(int root, Syncing syncing) : root_(root), syncing_(syncing) {}

  Result<int> enter(std::string_view path);

  // Makes what is missing, durably. A file or link in the way is set aside.
  Result<int> make(std::string_view path);
  Result<void> settle();

 private:
  int root_;
  Syncing syncing_;
  Fd folder_;
  std::string path_;
};

// Gives a file or link another name, by a copy if need be. A folder gets an empty one like it. What
// has that name already stays.
Result<void> duplicate(int from, const std::string& name, int to, const std::string& new_name);

// Whether what has that name, or nothing, could be exchanged with a name in the other folder.
Result<void> check_movable(int folder, const std::string& name, int other);

// Succeeds if it is not there.
Result<void> remove_tree(int folder, const std::string& name);

// Gives `to` links to all that `from` has, but for the paths that are `dropped`. `path` is that of
// `from`.
Result<void> carry_over(int from, int to, const std::string& path,
                        const std::set<std::string>& dropped);

}  // namespace stokefs::drain
