// Cuts a list of paths into lines as it arrives, however it was saved: with any line ends, a
// byte-order mark, blank lines, or as UTF-16. It holds one line at a time.
#pragma once

#include <memory>

#include "core/bytes.h"
#include "core/result.h"

namespace stokefs {

class ListReader {
 public:
  // No path is this long. A longer line is cut here, and visited at once.
  static constexpr size_t kCutLineBytes = 16 * kKiB;

  using Visit = std::function<Result<void>(std::string_view line, size_t number)>;

  ListReader(bool is_nul_separated, Visit visit)
      : is_nul_separated_(is_nul_separated), visit_(std::move(visit)) {}

  // All of a file, or with "-" of standard input. Calls `on_pause` before each wait for more.
  Result<void> read(const std::string& file, const std::function<Result<void>()>& on_pause = {});

  Result<void> add(std::string_view piece);
  Result<void> finish();

 private:
  Result<void> add_utf16();
  Result<void> add_text(std::string_view text);
  Result<void> visit_line();

  bool is_nul_separated_;
  Visit visit_;
  bool knows_encoding_ = false;
  std::shared_ptr<void> from_utf16_;  // An iconv_t, if that is the encoding.
  std::string undecoded_;
  std::string line_;
  size_t number_ = 1;
  size_t blank_lines_ = 0;  // Since the last path.
  char last_separator_ = '\0';
};

}  // namespace stokefs
