// What a blob holds, as the stage that wrote it tells later ones. docs/formats.md has the layout.
#pragma once

#include <string>
#include <vector>

#include "core/id.h"

namespace stokefs {

// A chunk is a file, or one 4 MiB stretch of a larger one, and lies within one blob.
struct ChunkNote {
  Id key;              // Of the file's path and the chunk's number.
  Id hash;             // Of its bytes.
  uint64_t stamp = 0;  // Of the source file, when it last had those bytes.
  uint32_t offset = 0;
  uint32_t length = 0;
};

inline Result<std::vector<ChunkNote>> parse_notes(std::string_view text) {
  if (text.size() % sizeof(ChunkNote) != 0) {
    return fail(Errc::damaged, "a blob's receipt is malformed");
  }
  std::vector<ChunkNote> notes;
  for (; !text.empty(); text.remove_prefix(sizeof(ChunkNote))) {
    notes.push_back(load<ChunkNote>(bytes_of(text)));
  }
  return notes;
}

inline void append_note(std::string& text, const ChunkNote& note) {
  text.append(text_of(memory_of(note)));
}

}  // namespace stokefs
