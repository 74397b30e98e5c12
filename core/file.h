// Blocking file operations. Everything that must be durable goes through here.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/fd.h"
#include "core/result.h"

namespace stokefs {

using Path = std::filesystem::path;

// Judges what a system call has returned. An error says `what`, and then any `name` in quotes.
Result<void> checked(ssize_t result, std::string_view what,
                     std::optional<std::string_view> name = {});

// Adds O_CLOEXEC to the flags.
Result<Fd> open_file(const Path& path, int flags, mode_t mode = 0600);

// Reads until `into` is full or the file ends, and gives the count.
Result<size_t> read_at(int fd, MutableBytes into, uint64_t offset);
Result<void> write_at(int fd, Bytes bytes, uint64_t offset);

// Reads a whole settings or status file; one of over 16 MiB is refused.
Result<std::string> read_small_file(const Path& path);

// Replaces the file in one durable step, readable by its owner alone.
Result<void> write_file_durably(const Path& path, std::string_view content);

// Makes the open file's content durable, then durably renames it.
Result<void> commit_file(int fd, const Path& written, const Path& final_name);

// Durably makes the directory and any missing parents; only its owner may enter a new `path`.
Result<void> make_private_directory(const Path& path);
Result<void> sync_directory(const Path& path);

// The names in a directory, without "." and "..", in no particular order.
// The type is as in st_mode, or 0 where the file system does not say.
using VisitName = std::function<Result<void>(std::string_view name, mode_t type)>;
Result<void> visit_directory(int fd, const VisitName& visit);
Result<std::vector<std::string>> list_directory(int fd);
Result<std::vector<std::string>> list_directory(const Path& path);

// An absolute path with no "." or ".." and no trailing slash. Touches no file.
Path absolute_path(const Path& path);

// Raises the limit on open descriptors as far as is allowed, and gives it.
uint64_t raise_descriptor_limit();

}  // namespace stokefs
